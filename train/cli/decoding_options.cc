#include "train/cli/decoding_options.h"

#include "evals/generation/generation_options.h"
#include "evals/run_facts.h"
#include "train/cli/shared_options.h"
#include "util/error.h"
#include "util/log.h"
#include "util/utf8.h"

namespace lapidary {

void AddKvDTypeOption(Parser& parser, std::optional<DType>& kv_dtype) {
  parser.Choice("--kv-dtype", kv_dtype,
                {{"auto", std::nullopt}, {"int8", DType::kQ8_0}, {"fp8", DType::kFp8}},
                "The type of cached keys and values; auto is --dtype");
}

void AddGenerationOptions(Parser& parser, GenerationOptions& options,
                          const std::string& max_tokens_help) {
  parser.Integer("--max-tokens", options.max_tokens, {.min = 0, .max = kSeqLenRange.max},
                 max_tokens_help);
  parser.Real("--temperature", options.sampling.temperature, {.min = 0, .max = 100},
              "0 always takes the likeliest token. Default: 0, unless the model asks to sample");
  parser.Integer("--top-k", options.sampling.top_k, {.min = 0, .max = INT32_MAX},
                 "Draw from so many of the likeliest tokens; 0 for all. Default: the model's");
  parser.Real("--top-p", options.sampling.top_p, {.min = 0, .max = 1},
              "Draw from the likeliest tokens that make up this share. Default: the model's");
  parser.Real("--min-p", options.sampling.min_p, {.min = 0, .max = 1},
              "Draw from tokens at least this share as likely as the best. Default: the model's");
  parser.Real("--repetition-penalty", options.sampling.repetition_penalty,
              {.min = 0.01, .max = 100},
              "Above 1, tokens that have appeared are less likely. Default: the model's");
  parser.Words("--stop", options.stop_strings, "Stop before any of these texts");
  parser.Flag("--parse-special", options.parse_special,
              "Read control strings such as <eos> in the prompt as control tokens");
  AddKvDTypeOption(parser, options.kv_dtype);
}

void LogSampling(const GenerationOptions& options, const ModelSource& source) {
  const double temperature = options.For(source).sampling.temperature;
  if (temperature > 0) {
    Log("sampling at temperature {} with seed {}; --temperature 0 always takes the likeliest token",
        temperature, options.seed);
  }
  std::string keys;
  for (const std::string& key : ReadUnappliedGenerationKeys(source.generation_folder()))
    keys += (keys.empty() ? "" : ", ") + key;
  if (!keys.empty())
    Log("settings in {} that only transformers applies: {}", kGenerationConfigFile, keys);
}

void AddSystemOption(Parser& parser, std::optional<std::string>& system) {
  parser.Text("--system", system, "TEXT",
              "The system message, or '' for none. Default: the one that all training chats had");
}

std::string ChooseSystemPrompt(const std::optional<std::string>& system, const RunFacts& run) {
  if (!system) return run.system_prompt.value_or("");
  Require<UsageError>(FindInvalidUtf8(*system) == std::string::npos, "--system is not UTF-8 text");
  return *system;
}

void AddTaskOptions(Parser& parser, TaskOptions& options, const std::string& prefix) {
  parser.Choice(
      "--task", options.kind, {{"choice", TaskKind::kChoice}, {"match", TaskKind::kMatch}},
      "Measure accuracy: of the likeliest choice, or of a reply that must match the answer");
  parser.Text("--labels", options.labels, "FILE",
              "The right choices, one on each line. Default: the records', or NAME-labels.lst");
  parser.Text("--pattern", options.pattern, "REGEX",
              "Compare only the last match in the reply and in the answer, or its group");
  parser.Integer(prefix + "limit", options.limit, {.min = 1, .max = INT32_MAX},
                 "Ask only a seeded sample of so many questions");
  parser.Integer(prefix + "max-tokens", options.max_tokens, {.min = 1, .max = kSeqLenRange.max},
                 "The most in a reply. Default: enough for the answers, and for reasoning");
}

}  // namespace lapidary
