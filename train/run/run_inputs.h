#pragma once

#include <optional>
#include <string>

#include "evals/run_facts.h"
#include "ops/distributed/process_group.h"
#include "train/data/corpus.h"
#include "train/data/task_data.h"
#include "train/options.h"

// The user's files, as a run reads them and remembers them.
namespace lapidary {

// Collective.
Corpus ReadCorpus(const RunOptions& options, ProcessGroup& ranks, bool pretraining,
                  std::optional<Replies> replies = Replies::kGood);
// Nothing if the run has no task.
std::optional<TaskData> ReadTask(const RunOptions& options, const Corpus& corpus);

// `base` is the model that a fine-tune starts from.
RunFacts FactsOf(const RunOptions& options, const Corpus& corpus, const std::string& base);

}  // namespace lapidary
