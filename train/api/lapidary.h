#pragma once

#include <functional>
#include <memory>
#include <string>

#include "train/api/results.h"
#include "train/options.h"
#include "util/error.h"
#include "util/job.h"

// A function for each command of the program. Each checks its options, runs on the calling thread
// and its own workers, and speaks only through its callbacks, so several may run at once.
//
// A failure is an Error, or a UsageError if the options are at fault. A job that should_stop ends
// throws Stopped, unless it is a run with steps to save.
namespace lapidary {

// These two resume the run that `out` holds, if there is one. Under mpirun or srun, the launcher's
// processes train together, and only the first logs. Train ends by giving on_text a sample.
TrainResult Train(TrainOptions options, const Callbacks& callbacks = {});
TrainResult Finetune(FinetuneOptions options, const Callbacks& callbacks = {});

// Whether this is the first of a launcher's processes, or the only one.
bool IsMainProcess();

EvaluateResult Evaluate(EvaluateOptions options, const Callbacks& callbacks = {});

// A model that stays in memory for as long as anything holds this. Generate, Predict and
// ChatSession take it as their options' `loaded`. Jobs that share one take turns.
std::shared_ptr<TextModel> Load(LoadOptions options, const Callbacks& callbacks = {});

// Takes a job's items as they are made, in their order. The result then holds none of them.
template <typename Item>
using ItemSink = std::function<void(const Item&)>;

// on_text hears a single `prompt`: its reply, or the prompt itself and then its continuation.
GenerateResult Generate(GenerateOptions options, const Callbacks& callbacks = {},
                        const ItemSink<GeneratedText>& sink = {});

PredictResult Predict(PredictOptions options, const Callbacks& callbacks = {});

InspectResult Inspect(InspectOptions options, const Callbacks& callbacks = {},
                      const ItemSink<InspectedExample>& sink = {});

ExportResult Export(ExportOptions options, const Callbacks& callbacks = {});
TrimResult Trim(TrimOptions options, const Callbacks& callbacks = {});
CompareResult Compare(CompareOptions options, const Callbacks& callbacks = {});
GradCheckResult GradCheck(GradCheckOptions options, const Callbacks& callbacks = {});
BenchResult Bench(BenchOptions options, const Callbacks& callbacks = {});

// A message that is empty, too long or otherwise of no use. Its session can go on.
class RefusedMessage : public Error {
 public:
  using Error::Error;
};

// A loaded model and a conversation with it. One thread at a time may use it.
class ChatSession {
 public:
  explicit ChatSession(ChatOptions options, Callbacks callbacks = {});
  ~ChatSession();
  ChatSession(ChatSession&&) noexcept;
  ChatSession& operator=(ChatSession&&) noexcept;

  // Adds the message and its reply to the conversation, whose oldest turns may go to make room. If
  // this throws, the conversation is as it was.
  GeneratedText Reply(const std::string& message);
  // Starts a new conversation.
  void Reset();

 private:
  struct State;

  Callbacks callbacks_;
  std::unique_ptr<State> state_;
};

}  // namespace lapidary
