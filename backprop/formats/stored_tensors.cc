#include "backprop/formats/stored_tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "backprop/formats/hf_names.h"
#include "compression/convert.h"
#include "compression/float16.h"
#include "ops/context.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

// Fills matrices of a block type on a device, which compresses them a few megabytes at a time, and
// keeps account of what that loses.
class Compressor {
 public:
  explicit Compressor(Backend& backend);

  // `host` has any floating type, and the shape of `device`.
  void Upload(const Matrix& host, const Matrix& device);
  // The RMS of the errors over that of the values, for all so far. Not finite if a value was not,
  // or was too large for its scale.
  double RelativeError();

 private:
  Context context_;
  Matrix squares_;  // [1, 2]; fp64: of the values, then of the errors
};

constexpr int64_t kCompressorBandElements = 1 << 20;

// Half the arena is for a band, and the rest is ample for the sums' workspace.
Compressor::Compressor(Backend& backend)
    : context_(backend, Wide(backend.Traits().preferred_dtype),
               2 * kCompressorBandElements * SizeOf(Wide(backend.Traits().preferred_dtype))),
      squares_(context_.Upload(std::vector<double>(2))) {}

void Compressor::Upload(const Matrix& host, const Matrix& device) {
  const int64_t band_rows = std::max<int64_t>(1, kCompressorBandElements / host.cols);
  for (int64_t first = 0; first < host.rows; first += band_rows) {
    const Arena::Scope scope(context_.arena());
    const int64_t rows = std::min(band_rows, host.rows - first);
    const Matrix band = context_.arena().Allocate(context_.wide(), rows, host.cols);
    context_.Upload(host.Rows(first, rows), band);
    context_.Run(SumOp{.input = band, .total = squares_.Cols(0, 1), .squares = true});
    context_.Run(CompressOp{.input = band, .output = device.Rows(first, rows), .error = band});
    context_.Run(SumOp{.input = band, .total = squares_.Cols(1, 1), .squares = true});
  }
}

double Compressor::RelativeError() {
  const std::vector<double> squares = context_.Download<double>(squares_);
  return squares[0] == 0 ? 0 : std::sqrt(squares[1] / squares[0]);
}

// Calls visit(first, rows) on bands of a few megabytes. An embedding can be most of a model.
template <typename Visit>
void ForEachBand(const Matrix& matrix, const Visit& visit) {
  constexpr int64_t kBandElements = 1 << 22;
  if (matrix.size() == 0) return;
  const int64_t band = std::max<int64_t>(1, kBandElements / matrix.cols);
  for (int64_t first = 0; first < matrix.rows; first += band) {
    visit(first, std::min(band, matrix.rows - first));
  }
}

void UploadTensor(Context& context, const StoredTensors::Tensor& tensor, const Matrix& value,
                  Compressor* compressor) {
  const auto upload = [&](const Matrix& host, const Matrix& device) {
    compressor != nullptr ? compressor->Upload(host, device) : context.Upload(host, device);
  };
  ForEachBand(tensor.matrix, [&](int64_t first, int64_t rows) {
    if (!tensor.order.present() && !tensor.restore) {
      upload(tensor.matrix.Rows(first, rows), value.Rows(first, rows));
      tensor.file->Release(tensor.matrix.Rows(first, rows));
      return;
    }
    const HostMatrix band(DType::kF32, rows, value.cols);
    tensor.CopyRows(first, band.view());
    upload(band.view(), value.Rows(first, rows));
  });
}

}  // namespace

void StoredTensors::Tensor::CopyRows(int64_t first, const Matrix& band) const {
  const bool edits_rows = restore || order.of_columns;
  std::vector<float> stored(edits_rows ? matrix.cols : 0);
  std::vector<float> values(stored.size());
  for (int64_t row = 0; row < band.rows; ++row) {
    Matrix source = matrix.Rows(order.RowAt(first + row), 1);
    if (edits_rows) {
      ConvertOnHost(source, ViewAs(stored, 1, matrix.cols));
      for (int64_t col = 0; col < matrix.cols; ++col) values[col] = stored.at(order.ColAt(col));
      if (restore) std::ranges::transform(values, values.begin(), restore);
      source = ViewAs(values, 1, matrix.cols);
    }
    ConvertOnHost(source, band.Rows(row, 1));
  }
  file->Release(matrix.Rows(first, band.rows));
}

const SafetensorsFile& StoredTensors::AddFile(const std::filesystem::path& path,
                                              std::string_view prefix) {
  const SafetensorsFile& file = files_.emplace_back(path);
  for (const auto& [stored, matrix] : file.tensors()) {
    const std::optional<std::string> name =
        TextModelName(stored.substr(stored.starts_with(prefix) ? prefix.size() : 0));
    if (!name) continue;
    file.RequireReadable(stored);
    Require(IsFloat(matrix.dtype), "{}: tensor {} holds integers, but weights must be floats",
            path.string(), stored);
    Require(tensors_.emplace(*name, Tensor{.file = &file, .matrix = matrix}).second,
            "{}: tensor {} is stored a second time", path.string(), stored);
  }
  return file;
}

bool StoredTensors::Equal(const Tensor& first, const Tensor& second) {
  bool equal = first.matrix.dtype == second.matrix.dtype &&
               first.matrix.rows == second.matrix.rows && first.matrix.cols == second.matrix.cols;
  ForEachBand(first.matrix, [&](int64_t row, int64_t rows) {
    if (!equal) return;
    const Matrix left = first.matrix.Rows(row, rows);
    const Matrix right = second.matrix.Rows(row, rows);
    equal = std::memcmp(left.data, right.data, left.bytes()) == 0;
    first.file->Release(left);
    second.file->Release(right);
  });
  return equal;
}

void StoredTensors::Upload(Context& context, std::span<const Parameter> parameters,
                           const TensorNamer& name_of, std::string_view source,
                           std::string_view authority) const {
  std::map<std::string, Tensor> unused = tensors_;
  std::vector<Tensor> sources;
  for (const Parameter& parameter : parameters) {
    const std::string name = name_of(parameter);
    const auto found = unused.extract(name);
    Require(!found.empty(), "{}: the weights lack tensor {}, which {} calls for", source, name,
            authority);
    const Matrix& stored = sources.emplace_back(found.mapped()).matrix;
    const Matrix& value = parameter.value;
    Require(stored.rows == value.rows && stored.cols == value.cols,
            "{}: tensor {} is [{}, {}], but {} calls for [{}, {}]", source, name, stored.rows,
            stored.cols, authority, value.rows, value.cols);
  }
  if (!unused.empty()) {
    Fail("{}: the weights hold tensor {}, for which {} has no place", source, unused.begin()->first,
         authority);
  }
  if (context.planning()) return;
  std::optional<Compressor> compressor;
  double error = 0;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Matrix& value = parameters[i].value;
    if (IsBlock(value.dtype) && !compressor) compressor.emplace(context.backend());
    UploadTensor(context, sources[i], value,
                 IsBlock(value.dtype) && compressor ? &*compressor : nullptr);
    if (compressor) error = compressor->RelativeError();
    Require(std::isfinite(error),
            "{}: tensor {} has a value that is not finite, or too large for {}", source,
            name_of(parameters[i]), Name(value.dtype));
  }
  if (compressor) Log("weights  compressed, with a relative RMS error of {:.2f}%", 100 * error);
}

DType SavedType(const Parameter& parameter, DType dtype) {
  const bool is_delicate =
      parameter.kind == Parameter::Kind::kRate || parameter.name.ends_with(kHeadNorm);
  return is_delicate ? Wide(dtype) : dtype;
}

void SaveParameters(Context& context, std::span<const Parameter> parameters,
                    const TensorNamer& name_of, DType dtype, const std::filesystem::path& path,
                    std::span<const CarriedTensor> carried) {
  std::vector<TensorDescription> tensors;
  for (const Parameter& parameter : parameters) {
    tensors.push_back({.name = name_of(parameter),
                       .dtype = SavedType(parameter, dtype),
                       .shape = parameter.shape()});
  }
  for (const CarriedTensor& tensor : carried)
    tensors.push_back({.name = tensor.name, .dtype = dtype, .shape = tensor.shape});
  const auto fill = [&](size_t i, int64_t first, const Matrix& host) {
    if (i >= parameters.size()) {
      const StoredTensors::Tensor& stored = carried[i - parameters.size()].stored;
      const int64_t rows = std::clamp<int64_t>(stored.matrix.rows - first, 0, host.rows);
      if (rows > 0) stored.CopyRows(first, host.Rows(0, rows));
      std::memset(host.Address(rows, 0), 0, (host.rows - rows) * BytesOf(dtype, host.cols));
      return;
    }
    context.Download(parameters[i].value.Rows(first, host.rows), host);
    if (host.dtype != DType::kF16) return;
    Require(std::ranges::none_of(std::span(host.Row<uint16_t>(0), host.size()),
                                 [](uint16_t code) { return std::isinf(DecodeF16(code)); }),
            "{} is too large for fp16: save it as bf16 or fp32", tensors[i].name);
  };
  WriteSafetensorsInBands(path, tensors, {{"format", "pt"}}, fill);
}

}  // namespace lapidary
