#include "ops/trace.h"

#include <cstdlib>
#include <type_traits>

#include "util/log.h"

namespace lapidary {
namespace {

// Settings have the same names in every op, so each is asked for by name.
template <typename Settings>
void AppendSettings(std::string& line, const Settings& settings) {
#define LAPIDARY_APPEND(NAME)                                    \
  if constexpr (requires { settings.NAME; }) {                   \
    if constexpr (std::is_arithmetic_v<decltype(settings.NAME)>) \
      line += Format(" " #NAME "={}", settings.NAME);            \
  }
  // clang-format off
  LAPIDARY_APPEND(value) LAPIDARY_APPEND(scale) LAPIDARY_APPEND(squares) LAPIDARY_APPEND(accumulate)
  LAPIDARY_APPEND(transpose_a) LAPIDARY_APPEND(transpose_b) LAPIDARY_APPEND(epsilon)
  LAPIDARY_APPEND(gain_offset) LAPIDARY_APPEND(query_heads) LAPIDARY_APPEND(kv_heads)
  LAPIDARY_APPEND(softcap) LAPIDARY_APPEND(window) LAPIDARY_APPEND(causal)
  LAPIDARY_APPEND(sequence_rows) LAPIDARY_APPEND(head_rows) LAPIDARY_APPEND(query_rows)
  LAPIDARY_APPEND(free_keys) LAPIDARY_APPEND(rate) LAPIDARY_APPEND(key)
  LAPIDARY_APPEND(first_example) LAPIDARY_APPEND(first_entry) LAPIDARY_APPEND(gradient_scale)
  LAPIDARY_APPEND(learning_rate) LAPIDARY_APPEND(weight_decay) LAPIDARY_APPEND(max_norm)
  LAPIDARY_APPEND(beta) LAPIDARY_APPEND(beta1) LAPIDARY_APPEND(beta2) LAPIDARY_APPEND(key_heads)
  LAPIDARY_APPEND(teacher_softcap) LAPIDARY_APPEND(teacher_weight) LAPIDARY_APPEND(temperature)
  LAPIDARY_APPEND(silu) LAPIDARY_APPEND(value_heads)
  // clang-format on
#undef LAPIDARY_APPEND
}

template <typename Op>
std::string LineOf(const Op& op) {
  std::string line(Op::kName);
  for (const auto& operand : op.Operands()) {
    const Matrix& matrix = op.*operand.member;
    if (!matrix.present()) continue;
    line += Format(" {}={}[{},{}]/{}@{}", operand.name, Name(matrix.dtype), matrix.rows,
                   matrix.cols, matrix.stride, matrix.data);
  }
  AppendSettings(line, op);
  if constexpr (requires { op.norm; }) AppendSettings(line, op.norm);
  if constexpr (requires { op.settings; }) AppendSettings(line, op.settings);
  if constexpr (requires { op.mask; }) {
    if (op.mask.present()) AppendSettings(line, op.settings.mask_layout);
    if (op.settings.dropout.rate > 0) AppendSettings(line, op.settings.dropout);
    if (op.settings.longest > 0) line += Format(" longest={}", op.settings.longest);
    if (op.settings.fp8) line += " fp8=true";
  }
  if constexpr (requires { op.integers; }) {
    if (op.batch > 1) line += Format(" batch={}", op.batch);
    if (op.integers) line += Format(" integers={}", Name(*op.integers));
    if (op.sparse_error > 0) line += Format(" sparse_error={}", op.sparse_error);
  }
  if constexpr (requires { op.activation; }) {
    constexpr std::array kNames = {"gelu_tanh", "silu", "sigmoid", "identity"};
    line += Format(" activation={}", kNames.at(static_cast<size_t>(op.activation)));
  }
  if constexpr (requires { op.heads; }) AppendSettings(line, op.heads);
  return line;
}

}  // namespace

std::string TraceLine(const AnyOp& op) {
  return std::visit([](const auto& typed) { return LineOf(typed); }, op);
}

void Trace(const AnyOp& op) {
  static const bool is_wanted = [] {
    const char* const value = std::getenv("LAPIDARY_TRACE");
    return value != nullptr && std::string_view(value) == "1";
  }();
  if (is_wanted) Log("{}", TraceLine(op));
}

}  // namespace lapidary
