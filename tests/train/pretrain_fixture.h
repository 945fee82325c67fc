#pragma once

#include <gmock/gmock.h>

#include <sstream>

#include "evals/generation/continuation.h"
#include "ops/cpu/backend.h"
#include "tests/support/models.h"
#include "tests/train/steering.h"
#include "tests/train/training_data.h"
#include "train/run/pretrain.h"

namespace lapidary::testing {

class PretrainTest : public ::testing::Test {
 protected:
  PretrainTest() {
    options_.data.paths = {folder_.Write("text.txt", MadeUpText(40))};
    options_.out = folder_ / "run";
    options_.arch = FixtureFolder("gemma3");
    options_.hyperparameters = {.seq_len = 24, .batch_size = 2, .steps = 4};
  }

  RunResult Run(int threads = 2) {
    ThreadPool pool(threads);
    return steering_.Run([&] { return Pretrain(*make_backend_(pool), pool, options_); });
  }

  Completion Continue(const std::string& prompt, const GenerationOptions& generation) const {
    ThreadPool pool(1);
    Completion result;
    ContinueTexts(*MakeCpuBackend(pool), DType::kF32, ModelSource::Find(options_.out),
                  Tokenizer::Load(options_.out), {.texts = {prompt}}, generation,
                  [&](size_t /*index*/, Completion completion) { result = std::move(completion); });
    return result;
  }

  // Five records, or more, that need no tokenizer.
  void UseIds(int records, bool equal = false) {
    std::string lines;
    for (int index = 0; index < records; ++index) {
      lines += ToJsonLine(
          {{"input_ids", equal ? RandomTokens(9, 37, 0) : RandomTokens(4 + 3 * index, 37, index)}});
    }
    options_.data = {.paths = {folder_.Write("ids.jsonl", lines)}, .val_fraction = 0};
  }

  std::vector<Json> Metrics() const {
    std::vector<Json> records;
    std::istringstream lines(ReadFile(options_.out / "metrics.jsonl"));
    for (std::string line; std::getline(lines, line);)
      records.push_back(ParseJson(line, "metrics"));
    return records;
  }

  TemporaryFolder folder_;
  std::function<std::unique_ptr<Backend>(ThreadPool&)> make_backend_ = [](ThreadPool& pool) {
    return MakeCpuBackend(pool);
  };
  TrainOptions options_;
  Steering steering_;
};

}  // namespace lapidary::testing
