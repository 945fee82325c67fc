#pragma once

#include "ops/reference/backend.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"
#include "util/io/file.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary::testing {

// A random model in fp64 with a tokenizer, which counts the tokens that it computes.
struct TinyModel {
  std::unique_ptr<Backend> CountingBackend() {
    auto backend = std::make_unique<WrappedBackend>(MakeReferenceBackend());
    backend->around = [this](const AnyOp& op, const std::function<void()>& execute) {
      const auto* gather = std::get_if<GatherOp>(&op);
      if (gather != nullptr && gather->table == test.model.parameters()[0].value)
        computed_tokens += gather->indices.cols;
      execute();
    };
    return backend;
  }
  ModelConfig Config() const {
    ModelConfig config = AwkwardConfig();
    config.vocab_size = tokenizer.vocab_size();
    return config;
  }

  int64_t computed_tokens = 0;
  Tokenizer tokenizer{
      {.tokenizer_json = ReadFile(SourcePath("tests/fixtures/tokenizers/byte_fallback.json"))},
      "fixture"};
  TestModel test{CountingBackend(), DType::kF64, Config()};
};

}  // namespace lapidary::testing
