#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "backprop/batch/late_tokens.h"
#include "backprop/layers/block.h"
#include "backprop/layers/classifier_head.h"
#include "backprop/layers/embedding.h"
#include "backprop/layers/head.h"
#include "backprop/layers/per_layer_embedding.h"
#include "backprop/layers/pre_norm.h"

namespace lapidary {

// Which activations outlive the forward pass.
enum class Keep : uint8_t {
  kNothing,      // For evaluation and decoding.
  kBlockInputs,  // Backward runs each block's Forward again: a third more arithmetic, the same
                 // bits.
  kEverything,
};

struct ForwardPass {
  Keep kept = Keep::kNothing;
  DeviceBatch batch;
  LateTokens late;      // Only if the last layers share keys and values, or are convolutions.
  Histories histories;  // Only for recurrent layers without a cache.
  EmbeddingActivations embedding;
  PerLayerEmbeddingActivations per_layer;
  PreNormActivations first_norm;
  std::vector<ForwardLayer> layers;  // Only what `kept` says is still in memory.
  Stream output;                     // Of the scored tokens alone.

  const Matrix& hidden() const { return output.normed; }  // [scored, width]
};

// Lets the caller of Backward act on gradients as they are finished. Either may be empty.
struct BackwardHooks {
  // The first `elements` of the model's gradients will change no more.
  std::function<void(int64_t elements)> finished;
  // Takes the place of the last op, the only one after the head's to add to the embedding's
  // gradient.
  std::function<void(const GatherBackwardOp&)> add_lookups;
};

// The one definition of the model, for every family, device and use. Its weights and every result
// lie in the context's arena: wrap a pass in an Arena::Scope to get the memory back.
class Model {
 public:
  enum class Mode : uint8_t { kFrozen, kTrainable };

  // Allocates the weights, without values, and the RoPE tables for documents of `max_positions`.
  // With `lora` it has adapters, and only those can train. A frozen base may have a block type.
  // With a `per_layer_table`, that embedding is no parameter, and takes no room on the device.
  Model(Context& context, ModelConfig config, int64_t max_positions, Mode mode,
        const LoraConfig& lora = {}, std::optional<DType> base_dtype = {},
        const MappedTable& per_layer_table = {});

  const ModelConfig& config() const { return config_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  std::vector<Parameter> base_parameters() const;
  std::vector<Parameter> adapter_parameters() const;
  // Every gradient as one [1, n] matrix, in the order that Backward finishes them.
  const Matrix& gradients() const { return gradients_; }
  // A model has one of these, and throws if it is asked for the other.
  const Head& head() const;
  const ClassifierHead& classifier() const;
  // The frozen base of a model with adapters, on the same weights: it allocates nothing.
  Model WithoutAdapters() const;
  // Likewise, with another table in place of the one that is mapped.
  Model WithPerLayerTable(MappedTable table) const;
  // Likewise for documents of another length, with new RoPE tables in this context's arena.
  Model WithPositions(Context& context, int64_t max_positions) const;

  // `caches` is empty, or what KvCache::Extend gave for the sequences that the batch continues.
  ForwardPass Forward(Context& context, const Batch& batch, Keep keep,
                      std::span<const LayerCache> caches = {}) const;
  // Each scored token's cross-entropy in nats: [1, scored], wide.
  Matrix Losses(Context& context, const ForwardPass& pass) const;
  // Adds a loss's gradient to gradients(). `make_d_hidden` runs first: it finishes the head's
  // gradients, and returns that of pass.hidden(), which is then used up. Its memory is taken back
  // after the last block's turn.
  void Backward(Context& context, const ForwardPass& pass,
                const std::function<Matrix()>& make_d_hidden,
                const BackwardHooks& hooks = {}) const;

  static int64_t CountParameters(const ModelConfig& config, const LoraConfig& lora = {});

 private:
  explicit Model(ModelConfig config) : config_(std::move(config)) {}
  // `rope_tables` has one for each layer.
  void Declare(ParameterStore& store, const std::vector<Matrix>& rope_tables,
               const MappedTable& per_layer_table = {});
  // All but the stream, the cache and the donated keys and values.
  BlockInputs InputsOf(const ForwardPass& pass, size_t block) const;
  // For each block: a donor's and its borrowers' are the same memory, and the others' are absent.
  std::vector<KeysAndValues> AllocateDonations(Context& context, DType dtype, int64_t tokens) const;

  ModelConfig config_;
  int64_t max_positions_ = 0;
  Embedding embedding_;
  PerLayerEmbedding per_layer_;
  PreNorm first_norm_;
  std::vector<Block> blocks_;
  Head head_;
  ClassifierHead classifier_;
  std::vector<Parameter> parameters_;
  Matrix gradients_;
  // The elements declared before each stage: what follows the embedding, each block, and the head.
  std::vector<int64_t> gradients_before_;
};

// Both need a context that computes in a wide type, in which an adapter's small changes are not
// rounded away.

// Makes the model compute as its base parameters alone do: each B becomes zero, and each trainable
// row a copy of its table's.
void ClearAdapters(Context& context, const Model& model, const LoraConfig& lora);

// Adds scale B A to each adapted weight, writes the trainable rows into their tables, and clears
// the adapters: the model computes as it did, and its base parameters alone now do too.
void MergeAdapters(Context& context, const Model& model, const LoraConfig& lora);

}  // namespace lapidary
