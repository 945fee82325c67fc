#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "util/matrix.h"

namespace lapidary {

// One tensor of the model, as initialisation, files, the optimizer and the checker see it. The
// names:
//   embedding, final_norm, head (absent if tied), score (a classifier's head)
//   per_layer_embedding, per_layer_projection, per_layer_norm
//   layers.N.attention.{pre_norm, query, key, value, query_norm, key_norm, output, post_norm}
//   layers.N.delta_net.{qkv, strength, decay, output_gate, filter, log_rate, step_bias, head_norm,
//                       delta_output}
//   layers.N.convolution.{convolution_input, filter, convolution_output}
//   layers.N.feed_forward.{pre_norm, gate, up, down, post_norm}
//   layers.N.per_layer.{input_gate, input_projection, post_norm}
//   layers.N.scale
// After a linear layer's name come .bias, .lora_a and .lora_b, and after a table's, .rows.
struct Parameter {
  enum class Kind : uint8_t {
    kMatrix,  // [out, in]
    kTable,   // [vocabulary, any width]: an embedding or the head
    kNorm,    // [1, width]
    kBias,    // [1, out]
    kLoraA,   // [rank, in]
    kLoraB,   // [out, rank]
    kRows,    // [rows, width]: an adapter's, in place of some of a table's
    kScore,   // [labels, width]: trained and saved with any adapters
    kFilter,  // [channels, taps]: a convolution's
    kRate,    // [1, heads]: sets how fast each head forgets
    // [1, 1]. It never learns. Where all else does, it has a gradient that stays zero, and so it is
    // saved and resumed with the rest.
    kScale,
  };

  std::string name;
  Matrix value;
  Matrix gradient;  // Wide. Absent if the parameter is frozen.
  Kind kind = Kind::kMatrix;

  bool learns() const { return gradient.present() && kind != Kind::kScale; }
  bool is_vector() const {
    return kind == Kind::kNorm || kind == Kind::kBias || kind == Kind::kScale ||
           kind == Kind::kRate;
  }
  // As transformers has it.
  std::vector<int64_t> shape() const {
    if (is_vector()) return {value.cols};
    if (kind == Kind::kFilter) return {value.rows, 1, value.cols};
    return {value.rows, value.cols};
  }
  bool is_adapter() const {
    return kind == Kind::kLoraA || kind == Kind::kLoraB || kind == Kind::kRows ||
           kind == Kind::kScore;
  }
};

inline constexpr const char* kRowsSuffix = ".rows";
inline constexpr const char* kPerLayerEmbedding = "per_layer_embedding";

// The one norm whose gain is its weight alone, whatever offset the model's others have.
inline constexpr const char* kHeadNorm = "head_norm";

}  // namespace lapidary
