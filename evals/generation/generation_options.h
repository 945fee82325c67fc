#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backprop/formats/hf_config.h"
#include "util/dtype.h"

namespace lapidary {

struct GenerationSettings;
struct ModelSource;

void DeclareKvDType(auto& table, std::optional<DType>& kv_dtype) {
  table.Group("Hardware");
  table.Add("kv_dtype", kv_dtype, {{"auto", std::nullopt}, DType::kQ8_0, DType::kFp8},
            "The type of cached keys and values; auto is --dtype");
}

// What the user has asked for. What is left unset is the model's own choice, or else a default.
struct GenerationOptions {
  SamplingChoices sampling;
  std::optional<int64_t> max_tokens;
  std::vector<std::string> stop_strings;
  uint64_t seed = 0;
  bool parse_special = false;
  std::optional<DType> kv_dtype;
  std::optional<std::string> schema;  // A file's name, or JSON. So is `tools`.
  std::vector<std::string> choices;
  std::optional<std::string> tools;
  bool require_call = false;
  bool scores_replies = false;  // Asks for Completion::log_probability.

  // Whether prompts must be chats.
  bool uses_tools() const { return tools || require_call; }
  // They give up once the current job is asked to stop.
  GenerationSettings For(const ModelSource& source) const;

  void Declare(auto& table) {
    table.Group("Generation");
    table.Add("max_tokens", max_tokens,
              "The most new tokens. Default: 256, 512 for a reply, or 2560 with reasoning, within "
              "the model's length",
              {.range = {0, 1 << 20}});
    table.Add("temperature", sampling.temperature,
              "0 always takes the likeliest token. Default: 0, unless the model asks to sample",
              {.range = {0, 100}});
    table.Add("top_k", sampling.top_k,
              "Draw from so many of the likeliest tokens; 0 for all. Default: the model's",
              {.range = {0, INT32_MAX}});
    table.Add("top_p", sampling.top_p,
              "Draw from the likeliest tokens that make up this share. Default: the model's",
              {.range = {0, 1}});
    table.Add("min_p", sampling.min_p,
              "Draw from tokens at least this share as likely as the best. Default: the model's",
              {.range = {0, 1}});
    table.Add("repetition_penalty", sampling.repetition_penalty,
              "Above 1, tokens that have appeared are less likely. Default: the model's",
              {.range = {0.01, 100}});
    table.Add("stop", stop_strings, "Stop before any of these texts", {.takes = "TEXT"});
    table.Add("parse_special", parse_special,
              "Read control strings such as <eos> in the prompt as control tokens");
    table.Add("schema", schema, "Hold each reply to this JSON schema",
              {.takes = "FILE|JSON", .excludes = {"choices", "require_call", "stop"}});
    table.Add("choices", choices, "Hold each reply to one of these labels",
              {.takes = "LABEL", .excludes = {"require_call", "stop"}});
    table.Add("tools", tools, "The tools that the model may call, unless a record has its own",
              {.takes = "FILE|JSON"});
    table.Add("require_call", require_call, "Hold each reply to valid calls of the declared tools",
              {.excludes = {"stop"}});
  }
};

}  // namespace lapidary
