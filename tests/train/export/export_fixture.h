#pragma once

#include <gtest/gtest.h>

#include "backprop/formats/gguf_weights.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "ops/cpu/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "train/export/gguf_export.h"
#include "util/io/temporary_folders.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary::testing {

// Saves small random models, and exports them as GGUF.
class ExportTest : public ::testing::Test {
 protected:
  ExportTest() {
    folder_.Write("base/tokenizer.json",
                  ReadFile(SourcePath("tests/fixtures/tokenizers/byte_fallback.json")));
  }

  // Some rows are whole blocks, and the embedding has rows to spare.
  ModelConfig Config(const std::string& family) const {
    ModelConfig config = AwkwardConfig(family);
    config.width = 32;
    config.vocab_size = Tokenizer::Load(folder_ / "base").vocab_size() + 3;
    config.tied_head = config.tied_head || family == "gemma2";
    // The rest is what llama.cpp needs of the newer families.
    config.delta_heads.key_size = config.delta_heads.value_size;
    config.convolution_bias = false;
    for (size_t index = 0; index < config.layers.size(); ++index) {
      LayerConfig& layer = config.layers[index];
      if (family == "smollm3") layer.rope.turned_share = index == 3 ? 0 : 1;
      if (family != "lfm2") continue;
      layer.query_heads = 4;
      layer.head_size = 8;
      config.query_scalar = 8;
    }
    return config;
  }

  // Saves random weights, which are exact in bf16, and an adapter if `alpha` is not 0.
  ModelSource Save(const ModelConfig& config, double alpha = 0) {
    const LoraConfig lora = {.rank = alpha == 0 ? 0 : 3, .alpha = alpha};
    TestModel test(MakeCpuBackend(pool_), DType::kF32, config, lora);
    const std::filesystem::path base = folder_ / "base";
    WriteHfConfig(config, DType::kF32, base);
    SaveHfWeights(test.context, config, test.model.base_parameters(), DType::kF32, base);
    if (alpha == 0) return ModelSource::Find(base);
    CreateFolder(folder_ / "adapter");
    SavePeftAdapter(test.context, {.lora = lora, .base_model = base}, config,
                    test.model.adapter_parameters(), DType::kF32, base, folder_ / "adapter");
    return ModelSource::Find(folder_ / "adapter");
  }

  ExportReport Export(const ModelSource& source, DType dtype = DType::kF32) {
    std::filesystem::remove_all(out_.parent_path());
    return ExportGguf(*backend_, pool_, source, {.out = out_, .dtype = dtype});
  }

  // Exports with a fault between the config and the file.
  void ExportWith(const ModelSource& source, const std::function<void(GgufConfig&)>& fault) {
    const GgufConfig right(source.config, DType::kQ4_0);
    GgufConfig wrong = right;
    wrong.metadata["tokenizer.ggml.tokens"] = std::vector<std::string>(source.config.vocab_size);
    fault(wrong);
    const StagingFolder staging(folder_ / "faulty.gguf");
    const std::filesystem::path out = staging.path() / "faulty.gguf";
    ExportAndCheck(
        *backend_, pool_, source, {.out = out, .dtype = right.dtype},
        {.context_length = right.context_length,
         .rounding = [&](const Parameter& weight) { return GgufRounding(right, weight); },
         .write = [&](Context& context, auto all) { SaveGguf(context, wrong, all, out); },
         .read_config = [&] { return ReadGgufConfig(GgufFile(out)); },
         .map_table = [&](const ModelConfig& read) { return MapPerLayerEmbedding(read, out); },
         .read_weights =
             [&](Context& context, const Model& model) {
               LoadHfWeights(context, model.config(), model.parameters(), out);
             }});
    Rename(out, folder_ / "faulty.gguf");
  }

  TemporaryFolder folder_;
  std::filesystem::path out_ = folder_ / "out/model.gguf";
  ThreadPool pool_{1};
  std::unique_ptr<Backend> backend_ = MakeCpuBackend(pool_);
};

}  // namespace lapidary::testing
