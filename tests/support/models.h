#pragma once

#include <array>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "backprop/formats/hf_config.h"
#include "backprop/gradient_check.h"
#include "backprop/model.h"
#include "tests/support/files.h"

namespace lapidary::testing {

inline constexpr std::array<const char*, 3> kGenerations = {"gemma1", "gemma2", "gemma3"};

inline std::filesystem::path FixtureFolder(const std::string& generation) {
  return SourcePath("tests/fixtures") / generation;
}

// A tiny model with none of the convenient values that hide faults.
inline ModelConfig AwkwardConfig(const std::string& generation = "gemma3") {
  return ReadHfConfig(FixtureFolder(generation));
}

// No two of its layers have the same heads, or the same feed-forward size.
inline ModelConfig UnevenConfig() {
  ModelConfig config = AwkwardConfig();
  config.layers = {
      {.query_heads = 4, .kv_heads = 1, .head_size = 6, .window = 5, .feed_forward_size = 23},
      {.query_heads = 3, .kv_heads = 3, .head_size = 4, .feed_forward_size = 9},
      {.query_heads = 6, .kv_heads = 2, .head_size = 6, .window = 5, .feed_forward_size = 41}};
  return config;
}

// Adds to the gradients, and returns each scored token's loss.
inline Matrix DifferentiateTokens(Context& context, const Model& model, const Batch& batch,
                                  Keep keep = Keep::kEverything, double loss_scale = 1) {
  const NextTokenLoss objective;
  return objective.Backward(context, objective.Forward(context, model, batch, keep), loss_scale);
}

// A trainable model with random weights, in a roomy arena whose memory starts as NaN.
struct TestModel {
  TestModel(std::unique_ptr<Backend> device, DType dtype, const ModelConfig& config,
            const LoraConfig& lora = {}, std::optional<DType> base_dtype = {})
      : backend(std::move(device)),
        context(*backend, dtype, 64 << 20),
        model(Poisoned(context), config, 1024, Model::Mode::kTrainable, lora, base_dtype) {
    RandomizeParameters(context, config, model.parameters(), Random(1));
  }

  // Adds to the gradients, and returns them all.
  std::vector<double> Differentiate(const Batch& batch, Keep keep = Keep::kEverything,
                                    double loss_scale = 1) {
    const Arena::Scope scope(context.arena());
    losses = context.Download<double>(DifferentiateTokens(context, model, batch, keep, loss_scale));
    return context.Download<double>(model.gradients());
  }

  // Of the batch's tokens from `first` on.
  std::vector<double> Logits(Batch batch, int64_t first = 0) {
    const Arena::Scope scope(context.arena());
    batch.scored_rows.resize(batch.size() - first);
    std::iota(batch.scored_rows.begin(), batch.scored_rows.end(), first);
    batch.targets.assign(batch.scored_rows.size(), 0);
    return model.head().Logits(context, model.Forward(context, batch, Keep::kNothing).hidden());
  }

  static Context& Poisoned(Context& context) {
    context.PoisonAllocations();
    return context;
  }

  std::unique_ptr<Backend> backend;
  Context context;
  Model model;
  std::vector<double> losses;  // Of the last Differentiate().
};

inline std::vector<int32_t> RandomTokens(int64_t count, int64_t vocab_size, uint64_t seed) {
  std::vector<int32_t> tokens(count);
  for (int64_t index = 0; index < count; ++index) {
    tokens[index] = static_cast<int32_t>(Random(seed).Below(vocab_size, index));
  }
  return tokens;
}

// Fills `positions` positions, all scored.
inline Example RandomExample(int64_t positions, int64_t vocab_size, uint64_t seed) {
  const std::vector<int32_t> tokens = RandomTokens(positions + 1, vocab_size, seed);
  return {.input_ids = tokens, .labels = tokens};
}

}  // namespace lapidary::testing
