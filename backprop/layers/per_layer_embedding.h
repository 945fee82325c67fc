#pragma once

#include "backprop/config.h"
#include "backprop/layers/embedding.h"
#include "backprop/weights/mapped_table.h"

namespace lapidary {

struct PerLayerEmbeddingActivations {
  Matrix embedded;   // [tokens, width]
  Matrix projected;  // [tokens, layers * size]; dense
  Matrix output;     // The same
};

// Gives each block an input of its own, of `size` numbers for each token. For each block's slice:
//   output = (norm(projection(embedding's output) / sqrt(width)) + sqrt(size) table[token]) /
//   sqrt(2)
struct PerLayerEmbedding {
  Weight table;        // [vocabulary, layers * size], unless it is mapped
  MappedTable mapped;  // Optional
  Weight projection;   // [layers * size, width]. Absent if the model has no such inputs.
  Weight norm_weight;  // [1, size]; wide
  NormSettings norm;

  static PerLayerEmbedding Declare(ParameterStore& store, const ModelConfig& config,
                                   const MappedTable& mapped);

  bool present() const { return projection.present(); }
  // A block's columns of the output, or of its gradient.
  Matrix SliceOf(const Matrix& all, size_t block) const {
    const int64_t size = norm_weight.value.cols;
    return all.Cols(static_cast<int64_t>(block) * size, size);
  }

  PerLayerEmbeddingActivations Forward(Context& context, const Batch& batch,
                                       const EmbeddingActivations& embedding) const;
  // Uses up `d_output`, which is dense, and adds to the gradient of the embedding's output.
  void Backward(Context& context, const EmbeddingActivations& embedding,
                const PerLayerEmbeddingActivations& saved, const Matrix& d_output,
                const Matrix& d_embedding) const;
};

}  // namespace lapidary
