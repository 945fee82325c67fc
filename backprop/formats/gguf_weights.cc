#include "backprop/formats/gguf_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "backprop/formats/hf_names.h"
#include "compression/float16.h"

namespace lapidary {
namespace {

using Kind = Parameter::Kind;
using Renaming = std::pair<std::string_view, std::string_view>;

constexpr int64_t kBandHeads = 16;  // A band has the rows of so many heads.

constexpr auto kNames = std::to_array<Renaming>({
    {"embedding", "token_embd"},
    {"final_norm", "output_norm"},
    {"head", "output"},
    {"attention.pre_norm", "attn_norm"},
    {"attention.query", "attn_q"},
    {"attention.key", "attn_k"},
    {"attention.value", "attn_v"},
    {"attention.query_norm", "attn_q_norm"},
    {"attention.key_norm", "attn_k_norm"},
    {"attention.output", "attn_output"},
    {"attention.post_norm", "post_attention_norm"},
    {"feed_forward.pre_norm", "ffn_norm"},
    {"feed_forward.gate", "ffn_gate"},
    {"feed_forward.up", "ffn_up"},
    {"feed_forward.down", "ffn_down"},
    {"feed_forward.post_norm", "post_ffw_norm"},
    {kPerLayerEmbedding, "per_layer_token_embd"},
    {"per_layer_projection", "per_layer_model_proj"},
    {"per_layer_norm", "per_layer_proj_norm"},
    {"per_layer.input_gate", "inp_gate"},
    {"per_layer.input_projection", "proj"},
    {"per_layer.post_norm", "post_norm"},
    {"scale", "layer_output_scale"},
});

// The parameter's name, less its layer and ".bias".
std::string_view RoleOf(const Parameter& parameter) {
  std::string_view role = parameter.name;
  if (const auto layer = LayerOf(role)) role.remove_prefix(Format("layers.{}.", *layer).size());
  return parameter.kind == Kind::kBias ? role.substr(0, role.rfind('.')) : role;
}

std::string TensorName(const Parameter& parameter) {
  const auto* const name = std::ranges::find(kNames, RoleOf(parameter), &Renaming::first);
  Require(name != kNames.end(), "GGUF has no name for the parameter {}", parameter.name);
  const std::optional<int64_t> layer = LayerOf(parameter.name);
  return Format("{}{}.{}", layer ? Format("blk.{}.", *layer) : "", name->second,
                parameter.kind == Kind::kBias ? "bias" : "weight");
}

// The reverse, with no value, and no kind but a bias's.
std::optional<Parameter> ParameterOf(std::string_view tensor) {
  constexpr std::string_view kBlock = "blk.";
  std::string layer;
  if (tensor.starts_with(kBlock)) {
    tensor.remove_prefix(kBlock.size());
    layer = Format("layers.{}", tensor.substr(0, tensor.find('.') + 1));
    tensor.remove_prefix(tensor.find('.') + 1);
  }
  for (const auto& [role, name] : kNames) {
    if (!tensor.starts_with(name)) continue;
    const std::string_view ending = tensor.substr(name.size());
    if (ending == ".weight") return Parameter{.name = Format("{}{}", layer, role)};
    if (ending == ".bias")
      return Parameter{.name = Format("{}{}.bias", layer, role), .kind = Kind::kBias};
  }
  return std::nullopt;
}

bool IsInterleaved(const GgufArchitecture& architecture, const Parameter& parameter) {
  const std::string_view role = RoleOf(parameter);
  return architecture.is_llama() && (role == "attention.query" || role == "attention.key");
}

// A linear layer's weight or bias, with a row for each output. Needs a dense matrix.
Matrix ByOutput(const Matrix& matrix, const Parameter& parameter) {
  return parameter.is_vector() ? Matrix::Dense(matrix.data, matrix.dtype, matrix.cols, 1) : matrix;
}

// Puts output i of each head's half h at 2 i + h.
HostMatrix PairHalves(const Matrix& host, const Parameter& parameter, int64_t head_size) {
  HostMatrix result(host.dtype, host.rows, host.cols);
  const Matrix from = ByOutput(host, parameter);
  const Matrix to = ByOutput(result.view(), parameter);
  const int64_t half_size = head_size / 2;
  for (int64_t row = 0; row < from.rows; ++row) {
    const int64_t place = row % head_size;
    const int64_t target = row - place + place % half_size * 2 + place / half_size;
    std::memcpy(to.Address(target, 0), from.Address(row, 0), BytesOf(from.dtype, from.cols));
  }
  return result;
}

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
  if (parameter.kind == Kind::kNorm) {
    std::vector<float> gains = context.Download<float>(parameter.value);
    for (float& gain : gains) {
      gain = static_cast<float>((gain + config.model.norm_gain_offset) * rounding.factor);
    }
    sink(ViewAs(gains, 1, parameter.value.cols));
    return;
  }
  const int64_t head_size = config.model.layers.front().head_size;
  const Matrix& value = parameter.value;
  for (int64_t first = 0; first < value.rows; first += kBandHeads * head_size) {
    HostMatrix band = rounding.Encode(
        context, value.Rows(first, std::min(kBandHeads * head_size, value.rows - first)));
    Require(!OverflowsF16(band), "{} is too large for {}: use --dtype bf16 or fp32", parameter.name,
            Name(rounding.dtype));
    if (IsInterleaved(config.architecture, parameter)) {
      band = PairHalves(band.view(), parameter, head_size);
    }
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
  if (IsBlock(config.dtype) && parameter.value.cols % kBlockElements != 0)
    rounding.dtype = DType::kF16;
  if (parameter.is_vector()) rounding.dtype = DType::kF32;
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
    tensors.push_back({.name = TensorName(parameter),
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
  for (const auto& [name, matrix] : file.tensors()) {
    // Ollama keeps the towers in the same file.
    if (name.starts_with("v.") || name.starts_with("mm.") || name.starts_with("a.")) continue;
    if (name == kRopeFactorsTensor && (architecture.is_llama() || architecture.is_gemma4()))
      continue;
    const std::optional<Parameter> parameter = ParameterOf(name);
    if (!parameter) Fail("{} has tensor {}, which is not implemented", file.source(), name);
    const bool is_norm = parameter->name.ends_with("norm");
    stored.tensors()[HfTensorName(config, parameter->name)] = {
        .file = &file,
        .matrix = matrix,
        .paired_head_size =
            IsInterleaved(architecture, *parameter) ? config.layers.front().head_size : 0,
        .excess = is_norm ? static_cast<float>(config.norm_gain_offset) : 0};
  }
}

}  // namespace lapidary
