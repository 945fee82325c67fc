#pragma once

#include <filesystem>
#include <string>

#include "backprop/formats/hf_weights.h"
#include "backprop/weights/initialize.h"
#include "ops/cpu/backend.h"
#include "tests/support/models.h"
#include "util/format.h"
#include "util/io/json.h"

// Tiny models and records, for runs that learn from a teacher, from preferences or from rewards.
namespace lapidary::testing {

inline std::filesystem::path ByteModelFolder() {
  return SourcePath("tests/fixtures/untrained-rows/base");
}

// A random chat model whose tokens are bytes. It has a few more rows than tokens.
inline std::string WriteByteModel(const std::filesystem::path& folder, uint64_t seed = 1,
                                  const std::filesystem::path& architecture = ByteModelFolder(),
                                  int64_t rows = 272) {
  const ModelConfig bytes = ReadHfConfig(ByteModelFolder());
  ModelConfig config = ReadHfConfig(architecture);
  config.width = 32;
  config.vocab_size = rows;
  config.max_positions = bytes.max_positions;
  config.eos_ids = bytes.eos_ids;
  config.initializer_range = 0.1;
  config.query_scalar = 32;
  for (auto& layer : config.layers) layer.head_size = layer.feed_forward_size = 32;
  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = MakeCpuBackend(pool);
  Context context(*backend, DType::kF32, 4 << 20);
  const Model model(context, config, 1, Model::Mode::kTrainable);
  InitializeParameters(context, config, model.parameters(), Random(seed), pool);
  std::filesystem::copy(ByteModelFolder(), folder);
  WriteHfConfig(config, DType::kF32, folder);
  SaveHfWeights(context, config, model.parameters(), DType::kF32, folder);
  return folder;
}

// The good replies are "yes", and the bad ones of several lengths.
inline std::string PairRecords(int count, int first = 0) {
  std::string lines;
  for (int index = first; index < first + count; ++index) {
    lines += ToJsonLine({{"prompt", Format("Q{}", index)},
                         {"chosen", "yes"},
                         {"rejected", "n" + std::string(1 + index % 3, 'o')}});
  }
  return lines;
}

inline std::string JudgedRecords(int count, int first = 0) {
  std::string lines;
  for (int index = first; index < first + count; ++index) {
    lines += ToJsonLine({{"prompt", Format("Q{}", index)},
                         {"completion", index % 3 == 0 ? "no" : "yes"},
                         {"label", index % 3 != 0}});
  }
  return lines;
}

}  // namespace lapidary::testing
