#include "train/cli/commands.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "train/api/runtime.h"
#include "train/cli/aligned_table.h"
#include "train/cli/evaluation_summary.h"
#include "train/cli/stop_signals.h"
#include "util/log.h"

namespace lapidary {
namespace {

std::string Summary(const EvaluateResult& result) { return SummarizeEvaluation(result); }

std::string Summary(const InspectResult& result) {
  std::string text;
  for (const std::string& shape : result.shapes)
    text += Format("data       {}\n", ForTerminal(shape));
  if (result.chat_template) text += Format("template   {}\n", *result.chat_template);
  if (!result.shown.empty()) text += Format("marks      {}\n", result.legend);
  int64_t number = 0;
  for (const InspectedExample& example : result.shown) {
    if (!result.has_pairs || example.is_chosen == true) ++number;
    const char* const verdict = example.is_chosen == true ? ", chosen" : ", rejected";
    text += Format("\n--- example {} of {}{}: {} tokens, {} scored\n{}", number, result.examples,
                   example.is_chosen ? verdict : "", example.labels.size() - 1, example.scored,
                   example.marked_text);
    if (!example.marked_text.ends_with('\n')) text += '\n';
  }
  const std::vector<int64_t>& lengths = result.lengths;
  return text + Format(
                    "\nrecords    {}\nexamples   {}, of up to {} tokens\ntokens     {}\n"
                    "scored     {}\nlengths    shortest {}, median {}, 90% {}, 99% {}, longest {}\n"
                    "truncated  {}\ndropped    {}\n",
                    result.records, result.examples, result.seq_len, result.tokens, result.scored,
                    lengths[0], lengths[1], lengths[2], lengths[3], lengths[4], result.truncated,
                    result.dropped);
}

std::string Summary(const ExportResult& result) {
  if (!result.exported) return "";
  std::string text = Format(
      "compared on      {} tokens\nKL divergence    {:.2g} nats a token\nsame top token   "
      "{:.1f}%\n",
      result.tokens, result.exported->kl_divergence, 100 * result.exported->top_token_agreement);
  if (result.base) {
    text += Format("without adapter  {:.2g} nats, {:.1f}%\n", result.base->kl_divergence,
                   100 * result.base->top_token_agreement);
  }
  return text;
}

std::string Summary(const TrimResult& result) {
  return Format("vocabulary  {} of {} tokens\nparameters  {} of {}\n", result.vocab_size,
                result.vocab_size_before, FormatCount(result.parameters),
                FormatCount(result.parameters_before));
}

std::string Summary(const CompareResult& result) { return AlignedTable(ToTable(result)); }

std::string Summary(const GradCheckResult& result) {
  std::string text;
  for (const auto& [arch, check, tolerance, errors] : result.checks) {
    text += Format("{}: {} (tolerance {:g})\n", arch, check, tolerance);
    for (const auto& [name, error] : errors)
      text += Format("  {:<40}{:>9.1e}  {}\n", name, error, error <= tolerance ? "ok" : "FAILED");
    text += '\n';
  }
  return text + (result.passed ? "All gradients agree.\n"
                               : "Some gradients are wrong: see FAILED above.\n");
}

std::string Summary(const BenchResult& result) {
  std::string text =
      Format("{:.1f} tokens/s, {:.0f}% of the measured peak of {:.0f} GFLOP/s, in {}\n",
             result.tokens_per_second, 100 * result.fraction_of_peak, result.peak_flops / 1e9,
             FormatBytes(result.peak_memory_bytes));
  if (!result.ops.empty())
    text += Format("\n{:<36}{:>6}{:>11}{:>11}\n", "op", "calls", "ms", "floor ms");
  for (const auto& [name, calls, seconds, floor] : result.ops)
    text += Format("{:<36}{:>6}{:>11.3f}{:>11.3f}\n", name, calls, 1e3 * seconds, 1e3 * floor);
  return text;
}

template <typename Result>
void PrintResult(const Result& result, const Invocation& invocation) {
  const Console& console = invocation.console;
  invocation.wants_json ? console.PrintJson(ToJson(result)) : console.Print(Summary(result));
}

// Before the first step there is nothing to save, so signals keep their usual effect.
Callbacks StoppingOnSignals(Console& console) {
  std::signal(SIGPIPE, SIG_IGN);  // The run matters more than whoever was reading its log.
  Callbacks callbacks = console.callbacks();
  callbacks.on_step = [](const Json& /*metrics*/) { CatchStopSignals(); };
  callbacks.should_stop = [] { return StopSignal() != 0; };
  return callbacks;
}

int EndRun(const TrainResult& result, const RunOptions& options, const Invocation& invocation) {
  if (!result.finished)
    return 128 + std::ranges::max(JoinRanks(options.rank_timeout).AllGather(StopSignal()));
  if (invocation.wants_json) invocation.console.PrintJson(ToJson(result));
  return 0;
}

// Unless the output is JSON, they print text as it comes.
Callbacks Streaming(const Invocation& invocation) {
  Callbacks callbacks = invocation.console.callbacks();
  if (!invocation.wants_json)
    callbacks.on_text = [&](std::string_view text) { invocation.console.PrintGenerated(text); };
  return callbacks;
}

Marking ChooseMarking() {
  const char* const no_colour = std::getenv("NO_COLOR");
  const bool allowed = no_colour == nullptr || *no_colour == '\0';
  return allowed && isatty(STDOUT_FILENO) != 0 ? Marking::kColour : Marking::kBrackets;
}

// Returns false at the end of the input.
bool ReadMessage(std::string& line) {
  if (isatty(STDIN_FILENO) != 0) std::fputs("> ", stderr);
  if (!std::getline(std::cin, line)) return false;
  if (line.ends_with('\r')) line.pop_back();
  return true;
}

// A refused message still has a line of output, so that a script's replies keep their places.
void Answer(ChatSession& session, const std::string& message, const Invocation& invocation) {
  Console& console = invocation.console;
  try {
    const GeneratedText reply = session.Reply(message);
    console.Print(invocation.wants_json ? ToJsonLine(ToJson(reply)) : "\n");
    if (!reply.stopped) console.Say("the reply was cut off: raise --max-tokens or --seq-len");
  } catch (const RefusedMessage& error) {
    console.Say(Format("that line is left out of the conversation, because {}", error.what()));
    console.Print(invocation.wants_json ? ToJsonLine({{"error", error.what()}}) : "\n");
  }
}

}  // namespace

int RunCommand(TrainOptions options, const Invocation& invocation) {
  options.command = invocation.words;
  Callbacks callbacks = StoppingOnSignals(invocation.console);
  if (!invocation.wants_json) {
    callbacks.on_text = [&](std::string_view sample) {
      try {
        invocation.console.PrintGenerated(sample);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the run has succeeded, read or not.
      }
    };
  }
  return EndRun(Train(options, callbacks), options, invocation);
}

int RunCommand(FinetuneOptions options, const Invocation& invocation) {
  options.command = invocation.words;
  return EndRun(Finetune(options, StoppingOnSignals(invocation.console)), options, invocation);
}

int RunCommand(EvaluateOptions options, const Invocation& invocation) {
  PrintResult(Evaluate(std::move(options), invocation.console.callbacks()), invocation);
  return 0;
}

int RunCommand(GenerateOptions options, const Invocation& invocation) {
  Generate(std::move(options), Streaming(invocation), [&](const GeneratedText& generated) {
    const Console& console = invocation.console;
    if (invocation.wants_json) {
      console.PrintJson(ToJson(generated));
    } else if (generated.index) {
      console.PrintGenerated(
          Format("[{}] {}{}\n\n", *generated.index, generated.prompt, generated.text));
    } else {
      console.Print("\n");
    }
  });
  return 0;
}

int RunCommand(PredictOptions options, const Invocation& invocation) {
  const PredictResult result = Predict(std::move(options), invocation.console.callbacks());
  if (invocation.wants_json) invocation.console.PrintJson(ToJson(result));
  return 0;
}

int RunCommand(InspectOptions options, const Invocation& invocation) {
  constexpr int64_t kExamplesToRead = 3;
  Console& console = invocation.console;
  if (invocation.wants_json) {
    Inspect(options, console.callbacks(),
            [&](const InspectedExample& example) { console.PrintJson(ToJson(example)); });
  } else {
    options.limit = options.limit.value_or(kExamplesToRead);
    options.marking = ChooseMarking();
    console.Print(Summary(Inspect(options, console.callbacks())));
  }
  return 0;
}

int RunCommand(ChatOptions options, const Invocation& invocation) {
  ChatSession session(std::move(options), Streaming(invocation));
  if (isatty(STDIN_FILENO) != 0)
    invocation.console.Say("Each line is a message. /new starts again, and Ctrl-D ends.");
  for (std::string line; ReadMessage(line);) {
    if (line == "/new") {
      session.Reset();
    } else if (!line.empty() || invocation.wants_json) {
      Answer(session, line, invocation);
    }
  }
  return 0;
}

int RunCommand(ExportOptions options, const Invocation& invocation) {
  PrintResult(Export(std::move(options), invocation.console.callbacks()), invocation);
  return 0;
}

int RunCommand(TrimOptions options, const Invocation& invocation) {
  PrintResult(Trim(std::move(options), invocation.console.callbacks()), invocation);
  return 0;
}

int RunCommand(CompareOptions options, const Invocation& invocation) {
  PrintResult(Compare(std::move(options), invocation.console.callbacks()), invocation);
  return 0;
}

int RunCommand(GradCheckOptions options, const Invocation& invocation) {
  const GradCheckResult result = GradCheck(std::move(options), invocation.console.callbacks());
  PrintResult(result, invocation);
  return result.passed ? 0 : 1;
}

int RunCommand(BenchOptions options, const Invocation& invocation) {
  PrintResult(Bench(std::move(options), invocation.console.callbacks()), invocation);
  return 0;
}

}  // namespace lapidary
