#include "backprop/formats/gguf_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "backprop/formats/gguf_tensors.h"
#include "backprop/formats/hf_names.h"
#include "backprop/weights/initialize.h"
#include "compression/float16.h"

namespace lapidary {
namespace {

using Kind = Parameter::Kind;

constexpr int64_t kBandRows = 1024;

// Columns of a block type must move in whole blocks.
HostMatrix Reorder(const Matrix& from, const Reordering& order) {
  HostMatrix result(from.dtype, from.rows, from.cols);
  const int64_t in_column_order = IsBlock(from.dtype) ? kBlockElements : 1;
  const int64_t run = order.of_columns ? in_column_order : from.cols;
  for (int64_t row = 0; row < from.rows; ++row) {
    for (int64_t col = 0; col < from.cols; col += run) {
      std::memcpy(result.view().Address(order.RowAt(row), order.ColAt(col)), from.Address(row, col),
                  BytesOf(from.dtype, run));
    }
  }
  return result;
}

// llama.cpp stores minus the rate itself.
bool IsLogRate(const Parameter& parameter) { return RoleOf(parameter) == "delta_net.log_rate"; }

// A block starts with its scale, which is an fp16 too.
bool OverflowsF16(const HostMatrix& host) {
  const DType dtype = host.view().dtype;
  if (dtype != DType::kF16 && !IsBlock(dtype)) return false;
  const int64_t step = BytesOf(dtype, IsBlock(dtype) ? kBlockElements : 1);
  const std::span<const std::byte> bytes = host.bytes();
  for (int64_t at = 0; at < std::ssize(bytes); at += step) {
    uint16_t code = 0;
    std::memcpy(&code, &bytes[at], sizeof(code));
    if (std::isinf(DecodeF16(code))) return true;
  }
  return false;
}

void WriteParameter(Context& context, const GgufConfig& config, const Parameter& parameter,
                    const RowSink& sink) {
  const Rounding rounding = GgufRounding(config, parameter);
  const Reordering order = GgufOrder(config.architecture, config.model, parameter);
  const Matrix& value = parameter.value;
  const bool is_log_rate = IsLogRate(parameter);
  if (parameter.kind == Kind::kNorm || is_log_rate) {
    const auto offset = GainOffset(config.model, parameter);
    std::vector<float> values = context.Download<float>(value);
    for (float& element : values) {
      element = is_log_rate ? -std::exp(element)
                            : static_cast<float>((element + offset) * rounding.factor);
    }
    sink(Reorder(ViewAs(values, 1, value.cols), order).view());
    return;
  }
  const int64_t band_rows = order.present() ? value.rows : kBandRows;
  for (int64_t first = 0; first < value.rows; first += band_rows) {
    HostMatrix band =
        rounding.Encode(context, value.Rows(first, std::min(band_rows, value.rows - first)));
    Require(!OverflowsF16(band), "{} is too large for {}: use --dtype bf16 or fp32", parameter.name,
            Name(rounding.dtype));
    if (order.present()) band = Reorder(band.view(), order);
    sink(band.view());
  }
}

void WriteMappedTable(Backend& backend, const GgufConfig& config, const MappedTable& table,
                      const RowSink& sink) {
  const int64_t entries = config.model.vocab_size;
  const int64_t band_rows = std::max<int64_t>(1, (1 << 20) / table.rows.cols);
  // For a band, and the two copies that rounding it takes.
  Context context(backend, DType::kF32, 4 * BytesOf(DType::kF32, band_rows * table.rows.cols));
  for (int64_t first = 0; first < entries; first += band_rows) {
    const Arena::Scope scope(context.arena());
    std::vector<int32_t> ids(std::min(band_rows, entries - first));
    std::iota(ids.begin(), ids.end(), first);
    Parameter band = table.AsParameter(entries);
    band.value = context.arena().Allocate(DType::kF32, std::ssize(ids), table.rows.cols);
    table.Gather(context, ids, band.value);
    WriteParameter(context, config, band, sink);
  }
}

}  // namespace

Rounding GgufRounding(const GgufConfig& config, const Parameter& parameter) {
  const ModelConfig& model = config.model;
  Rounding rounding = {.dtype = config.dtype};
  if (parameter.kind == Kind::kTable && IsBlock(config.dtype)) rounding.dtype = DType::kQ8_0;
  const int64_t unbroken = GgufOrder(config.architecture, model, parameter).of_columns
                               ? model.delta_heads.value_size
                               : parameter.value.cols;
  if (IsBlock(config.dtype) && unbroken % kBlockElements != 0) rounding.dtype = DType::kF16;
  if (parameter.is_vector() || parameter.kind == Kind::kFilter) rounding.dtype = DType::kF32;
  if (RoleOf(parameter) == (model.qk_norm ? "attention.query_norm" : "attention.query")) {
    rounding.factor = std::sqrt(config.architecture.QueryScalar(model) / model.query_scalar);
  }
  return rounding;
}

void SaveGguf(Context& context, const GgufConfig& config, std::span<const Parameter> parameters,
              const std::filesystem::path& path, const MappedTable& per_layer_table) {
  std::vector<Parameter> all(parameters.begin(), parameters.end());
  if (per_layer_table.present())
    all.push_back(per_layer_table.AsParameter(config.model.vocab_size));
  std::vector<TensorDescription> tensors;
  for (const Parameter& parameter : all) {
    const Matrix& value = parameter.value;
    tensors.push_back({.name = GgufTensorName(config.architecture.family, parameter),
                       .dtype = GgufRounding(config, parameter).dtype,
                       .shape = {value.cols}});
    if (!parameter.is_vector()) tensors.back().shape = {value.rows, value.cols};
  }
  const int64_t factors = std::ssize(config.rope_factors);
  if (factors > 0) tensors.push_back({.name = kRopeFactorsTensor, .shape = {factors}});
  WriteGguf(path, config.metadata, tensors, [&](size_t index, const RowSink& sink) {
    if (index < parameters.size()) {
      WriteParameter(context, config, parameters[index], sink);
    } else if (index < all.size()) {
      WriteMappedTable(context.backend(), config, per_layer_table, sink);
    } else {
      sink(ViewAs(config.rope_factors, 1, factors));
    }
  });
}

void AddGgufTensors(const ModelConfig& config, const std::filesystem::path& path,
                    StoredTensors& stored) {
  const GgufFile& file = stored.AddGguf(path);
  const GgufArchitecture& architecture = ReadGgufArchitecture(file);
  const int64_t blocks = GgufKeys{file, architecture}.Integer("block_count");
  for (const auto& [name, matrix] : file.tensors()) {
    // Ollama keeps the towers in the same file.
    if (name.starts_with("v.") || name.starts_with("mm.") || name.starts_with("a.")) continue;
    if (name == kRopeFactorsTensor && (architecture.is_llama() || architecture.is_gemma4()))
      continue;
    if (name.starts_with("blk.")) {
      // Qwen3.5's blocks that predict further tokens come after the model's own.
      const std::optional<int64_t> block = LayerOf("layers" + name.substr(name.find('.')));
      if (block >= std::ssize(config.layers) && block < blocks) continue;
    }
    const std::optional<Parameter> parameter = ParameterOfGgufTensor(architecture.family, name);
    if (!parameter) Fail("{} has tensor {}, which is not implemented", file.source(), name);
    StoredTensors::Tensor tensor = {
        .file = &file, .matrix = matrix, .order = GgufOrder(architecture, config, *parameter)};
    const auto offset = static_cast<float>(GainOffset(config, *parameter));
    if (parameter->name.ends_with("norm") && offset != 0)
      tensor.restore = [offset](float gain) { return gain - offset; };
    if (IsLogRate(*parameter)) tensor.restore = [](float negated) { return std::log(-negated); };
    stored.tensors()[HfTensorName(config, parameter->name)] = tensor;
  }
}

}  // namespace lapidary
