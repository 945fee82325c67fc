#include "backprop/weights/parameter_store.h"

#include "util/integer.h"

namespace lapidary {
namespace {

using Kind = Parameter::Kind;

int64_t TotalSize(std::span<const ParameterStore::Part> parts) {
  int64_t total = 0;
  for (const ParameterStore::Part& part : parts) total += part.size;
  return total;
}

}  // namespace

void Weight::AddGradient(Context& context, const Matrix& d_output, const Matrix& input) const {
  if (!gradient.present()) return;
  context.Run(
      MatmulOp{.a = d_output, .b = input, .c = gradient, .transpose_a = true, .accumulate = true});
}

Weight ParameterStore::Allocate(Kind kind, int64_t rows, int64_t cols) {
  const bool is_wide =
      kind == Kind::kNorm || kind == Kind::kScale || kind == Kind::kFilter || kind == Kind::kRate;
  DType dtype = is_wide ? Wide(dtype_) : dtype_;
  if ((kind == Kind::kMatrix || kind == Kind::kTable) && cols % kBlockElements == 0)
    dtype = base_dtype_.value_or(dtype);
  Weight weight = {.value = arena_.Allocate(dtype, rows, cols)};
  if (lora_.present() && !Parameter{.kind = kind}.is_adapter()) return weight;
  gradient_elements_ += RoundUp(rows * cols, Arena::kAlignment / SizeOf(Wide(dtype_)));
  if (gradients_.present()) {
    const Matrix flat = gradients_.Cols(gradients_.cols - gradient_elements_, rows * cols);
    weight.gradient = Matrix::Dense(flat.data, flat.dtype, rows, cols);
  }
  return weight;
}

Weight ParameterStore::AddMatrix(const std::string& name, int64_t rows, int64_t cols, Kind kind) {
  return AddStacked({{{.name = name, .size = rows}}}, cols, kind);
}

Weight ParameterStore::AddStacked(std::span<const Part> parts, int64_t cols, Kind kind) {
  const Weight weight = Allocate(kind, TotalSize(parts), cols);
  int64_t first = 0;
  for (const Part& part : parts) {
    parameters_.push_back({.name = part.name,
                           .value = weight.value.Rows(first, part.size),
                           .gradient = weight.gradient.Rows(first, part.size),
                           .kind = kind});
    first += part.size;
  }
  return weight;
}

Weight ParameterStore::AddBiases(std::span<const Part> parts) {
  const Weight weight = Allocate(Kind::kBias, 1, TotalSize(parts));
  int64_t first = 0;
  for (const Part& part : parts) {
    parameters_.push_back({.name = part.name + ".bias",
                           .value = weight.value.Cols(first, part.size),
                           .gradient = weight.gradient.Cols(first, part.size),
                           .kind = Kind::kBias});
    first += part.size;
  }
  return weight;
}

Weight ParameterStore::AddNorm(const std::string& name, int64_t width) {
  return AddMatrix(name, 1, width, Kind::kNorm);
}

}  // namespace lapidary
