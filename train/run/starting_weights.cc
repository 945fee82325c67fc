#include "train/run/starting_weights.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "backprop/weights/initialize.h"
#include "util/format.h"

namespace lapidary {
namespace {

// The residual stream starts with these parts:
//   the first kCode elements   random, like most of an embedding: the token's code
//   the kCode before the last  empty, until layer 0 writes the previous token's code there
//   the last                   the same in every token
constexpr int64_t kCode = 32;

bool HasRoomForCircuit(const ModelConfig& config) {
  const auto is_wide = [](const LayerConfig& layer) { return layer.head_size >= 2 * kCode; };
  return config.family == Family::kGemma3 && config.tied_head && config.width >= 3 * kCode &&
         config.layers.size() >= 2 && std::ranges::all_of(config.layers, is_wide);
}

// The embedding is scaled by sqrt(width), so a narrow one needs larger values to stand out from
// what the branches add.
double EmbeddingRange(const ModelConfig& config) {
  return std::max(config.initializer_range, 0.56 / std::sqrt(config.width));
}

class CircuitWriter {
 public:
  CircuitWriter(Context& context, const ModelConfig& config, std::span<const Parameter> parameters)
      : context_(context),
        config_(config),
        parameters_(parameters),
        constant_(config.width - 1),
        previous_(constant_ - kCode),
        random_row_norm_(config.initializer_range * std::sqrt(config.width)) {}

  void Write() const {
    WriteEmbedding();
    // Attention that starts sharper learns sooner, in the other layers too.
    for (size_t layer = 2; layer < config_.layers.size(); ++layer)
      SetGain(Attention(layer, "query_norm"), 1.8);
    WritePreviousTokenHead();
    WriteCopyingHead();
  }

 private:
  const Matrix& Find(const std::string& name) const {
    return std::ranges::find(parameters_, name, &Parameter::name)->value;
  }
  const Matrix& Attention(size_t layer, const char* part) const {
    return Find(Format("layers.{}.attention.{}", layer, part));
  }

  void Fill(const Matrix& matrix, double value) const {
    context_.Run(FillOp{.output = matrix, .value = value});
  }
  void SetGain(const Matrix& norm, double gain) const {
    Fill(norm, gain - config_.norm_gain_offset);
  }
  // Makes output row + i read only input col + i, `strength` times as strongly as a random row.
  void Connect(const Matrix& matrix, int64_t row, int64_t col, int64_t count,
               double strength) const {
    std::vector<float> rows(count * matrix.cols);
    for (int64_t index = 0; index < count; ++index)
      rows[index * matrix.cols + col + index] = static_cast<float>(strength * random_row_norm_);
    context_.Upload(ViewAs(rows, count, matrix.cols), matrix.Rows(row, count));
  }

  void WriteEmbedding() const {
    const Matrix& table = Find("embedding");
    Fill(table.Cols(previous_, kCode), 0);
    Fill(table.Cols(constant_, 1), 0.47 * EmbeddingRange(config_) * std::sqrt(config_.width));
  }

  // Queries and keys read the constant into RoPE's fastest pairs, so that scores depend on the
  // distance alone. The queries are turned back by one position, so the highest is at distance 1.
  void WritePreviousTokenHead() const {
    constexpr double kStrength = 2.4;
    const LayerConfig& layer = config_.layers[0];
    const int64_t pairs = layer.head_size / 2;
    for (int64_t pair = 0; pair < pairs / 4; ++pair) {
      const double angle = RopeFrequency(layer.rope, pair, pairs);
      Connect(Attention(0, "key"), pair, constant_, 1, kStrength);
      Connect(Attention(0, "query"), pair, constant_, 1, kStrength * std::cos(angle));
      Connect(Attention(0, "query"), pairs + pair, constant_, 1, -kStrength * std::sin(angle));
    }
    for (const char* norm : {"query_norm", "key_norm"}) SetGain(Attention(0, norm), 2);
    Carry(0, previous_, kCode, 0.3);
  }

  // A token's code is matched with each earlier token's predecessor's, in the slowest pairs, which
  // hardly turn. What is found is added to the stream, where the tied head reads it as a
  // prediction.
  void WriteCopyingHead() const {
    constexpr double kStrength = 2.2;
    constexpr int64_t kHalf = kCode / 2;
    const int64_t pairs = config_.layers[1].head_size / 2;
    for (const int64_t half : {0, 1}) {
      const int64_t row = (half + 1) * pairs - kHalf;
      Connect(Attention(1, "query"), row, half * kHalf, kHalf, kStrength);
      Connect(Attention(1, "key"), row, previous_ + half * kHalf, kHalf, kStrength);
    }
    for (const char* norm : {"query_norm", "key_norm"}) SetGain(Attention(1, norm), 1.5);
    Carry(1, 0, std::min(2 * pairs, previous_), 0.25);
  }

  // The layer's first head brings the first `count` elements of the attended token's stream to
  // those of this token's that start at `to`.
  void Carry(size_t layer, int64_t to, int64_t count, double gain) const {
    constexpr double kStrength = 1.3;
    Connect(Attention(layer, "value"), 0, 0, count, kStrength);
    Connect(Attention(layer, "output"), to, 0, count, kStrength);
    SetGain(Attention(layer, "post_norm").Cols(to, count), gain);
  }

  Context& context_;
  const ModelConfig& config_;
  std::span<const Parameter> parameters_;
  int64_t constant_;
  int64_t previous_;
  double random_row_norm_;
};

}  // namespace

void SetStartingWeights(Learner& learner, uint64_t seed, ThreadPool& pool) {
  const ModelConfig& config = learner.shape().config;
  if (!HasRoomForCircuit(config)) {
    learner.Initialize(seed, pool);
    return;
  }
  ModelConfig for_table = config;
  for_table.initializer_range = EmbeddingRange(config);
  Context& context = learner.context();
  learner.optimizer().Assign(context, [&](std::span<const Parameter> parameters) {
    for (const Parameter& parameter : parameters) {
      InitializeParameters(context, parameter.kind == Parameter::Kind::kTable ? for_table : config,
                           std::span(&parameter, 1), Random(seed).Fork("weights"), pool);
    }
    CircuitWriter(context, config, parameters).Write();
  });
}

}  // namespace lapidary
