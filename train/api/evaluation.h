#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "evals/model_source.h"
#include "train/data/chat_template_choice.h"
#include "train/data/corpus.h"
#include "train/data/task_data.h"
#include "util/thread_pool.h"

namespace lapidary {

struct EvalOptions {
  ChatTemplateChoice chat_template;
  std::optional<int64_t> seq_len;
  std::optional<DType> kv_dtype;
  bool is_chat_model = false;  // As for TaskData::For.
};

// Each loads the model, and returns the figures that docs/evaluation.md lists.
Json EvaluateLoss(Backend& backend, DType dtype, ThreadPool& pool, const ModelSource& source,
                  const Corpus& corpus, const EvalOptions& options);
Json EvaluateTask(Backend& backend, DType dtype, const ModelSource& source, const TaskData& data,
                  const EvalOptions& options, const PredictionSink& sink = {});

// A line for each figure. With a "baseline" among them, its figure and the change stand beside it.
std::string Tabulate(const Json& figures);

}  // namespace lapidary
