#include "backprop/formats/gguf_tokenizer.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "backprop/formats/gguf_vocabulary.h"
#include "util/io/json.h"
#include "util/tokenizer/pre_tokenizer.h"

namespace lapidary {
namespace {

using IdsBySpelling = std::unordered_map<std::string_view, int32_t>;
using Merges = std::vector<std::array<int32_t, 3>>;

// Some published files give these the type of ordinary text.
constexpr auto kStopMarks = std::to_array<std::string_view>(
    {"<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<|im_end|>", "<|endoftext|>",
     "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>"});
constexpr auto kStartMarks = std::to_array<std::string_view>(
    {"<bos>", "<start_of_turn>", "<|turn>", "<|im_start|>", "<|begin_of_text|>",
     "<|start_header_id|>", "<|end_header_id|>"});

bool IsKnownMark(std::string_view spelling) {
  return spelling.starts_with('<') &&
         (std::ranges::count(kStopMarks, spelling) > 0 ||
          std::ranges::count(kStartMarks, spelling) > 0 || IsParsedMark(spelling));
}

Pipeline ReadByteLevelPipeline(const GgufFile& file) {
  const auto name = file.Get<std::string>("tokenizer.ggml.pre", "default");
  const bool is_llama3 =
      name == "llama-bpe" || name == "llama3" || name == "llama-v3" || name == "lfm2";
  Pipeline pipeline = {.byte_level = true, .ignore_merges = is_llama3 || name == "tekken"};
  if (name == "gpt-2" || name == "smollm") {
    pipeline.pattern = kGpt2WordPattern;
    if (name == "smollm") pipeline.digits = Pipeline::Digits::kSingle;
  } else if (name == "qwen2" || name == "deepseek-r1-qwen" || name == "qwen35") {
    pipeline.pattern = name == "qwen35" ? std::string(kQwen35WordPattern)
                                        : QwenWordPattern(/*digits_in_threes=*/false);
    pipeline.nfc = true;  // The file does not say so, but the models were trained with it.
  } else if (is_llama3 || name == "smaug-bpe") {
    pipeline.pattern = QwenWordPattern(/*digits_in_threes=*/true);
  } else {
    Require(name == "tekken", "{}: the pre-tokenizer {} is not implemented", file.source(),
            Excerpt(name));
    pipeline.pattern = kTekkenWordPattern;
  }
  return pipeline;
}

// Without the tokens at the end that only stand for spare rows.
std::vector<Token> ReadTokens(const GgufFile& file, int64_t rows) {
  using enum GgufTokenType;
  const auto spellings = file.Get<std::vector<std::string>>("tokenizer.ggml.tokens");
  auto types = file.Get<std::vector<int32_t>>("tokenizer.ggml.token_type");
  Require(types.size() == spellings.size(), "{} does not have a type for each token",
          file.source());
  types.resize(std::min(std::ssize(types), rows));
  while (!types.empty() && types.back() == static_cast<int32_t>(kUnused)) types.pop_back();
  std::vector<Token> tokens;
  for (size_t id = 0; id < types.size(); ++id) {
    const auto is = [&](GgufTokenType type) { return types[id] == static_cast<int32_t>(type); };
    const std::string& spelling = spellings[id];
    const bool is_control = is(kControl) || is(kUnknown) || IsKnownMark(spelling);
    tokens.push_back({.spelling = spelling,
                      .is_added = is_control || is(kUserDefined),
                      .is_control = is_control});
  }
  return tokens;
}

// A token that is empty or a repeat is renamed, since no text could reach it.
IdsBySpelling IndexTokens(std::vector<Token>& tokens) {
  IdsBySpelling ids(tokens.size());
  for (auto id = static_cast<int32_t>(tokens.size()); id-- > 0;) {
    if (tokens[id].spelling.empty() || ids.contains(tokens[id].spelling))
      tokens[id] = {.spelling = Format("[PAD{}]", id)};
    ids.emplace(tokens[id].spelling, id);
  }
  return ids;
}

Merges ReadListedMerges(const GgufFile& file, const IdsBySpelling& ids) {
  Merges merges;
  for (const std::string& merge : file.Get<std::vector<std::string>>("tokenizer.ggml.merges")) {
    const size_t space = merge.find(' ', 1);
    Require(space != std::string::npos, "{}: the merge {} is not two tokens", file.source(),
            Excerpt(merge));
    const std::string left = merge.substr(0, space);
    const std::string right = merge.substr(space + 1);
    const std::array found = {ids.find(left), ids.find(right), ids.find(left + right)};
    if (std::ranges::count(found, ids.end()) == 0)
      merges.push_back({found[0]->second, found[1]->second, found[2]->second});
  }
  return merges;
}

// SentencePiece joins any two neighbours that spell a token, and those of the highest score first.
Merges DeriveMerges(const GgufFile& file, const std::vector<Token>& tokens,
                    const IdsBySpelling& ids) {
  constexpr size_t kLongestToken = 256;
  const auto scores = file.Get<std::vector<float>>("tokenizer.ggml.scores");
  Require(scores.size() >= tokens.size() &&
              std::ranges::none_of(scores, [](float score) { return std::isnan(score); }),
          "{} does not have a score for each token", file.source());
  Merges merges;
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    const std::string_view spelling = tokens[id].spelling;
    if (tokens[id].is_added || FallbackByte(spelling) || spelling.size() > kLongestToken) continue;
    for (size_t cut = spelling.size() - 1; cut > 0; --cut) {
      const auto left = ids.find(spelling.substr(0, cut));
      const auto right = left == ids.end() ? left : ids.find(spelling.substr(cut));
      if (right != ids.end()) merges.push_back({left->second, right->second, id});
    }
  }
  std::ranges::stable_sort(merges, std::greater(),
                           [&](const auto& merge) { return scores[merge[2]]; });
  return merges;
}

}  // namespace

TokenizerDefinition ReadGgufTokenizer(const GgufFile& file, int64_t rows) {
  // Ollama's files of Gemma 4 claim to have scores, which are only the ids.
  const std::string model = file.Get<std::string>("tokenizer.ggml.pre", "") == "gemma4"
                                ? "gemma4"
                                : file.Get<std::string>("tokenizer.ggml.model");
  const auto architecture = file.Get<std::string>("general.architecture");
  const bool is_gemma = architecture.starts_with("gemma");
  Require(model == "gpt2" || model == "llama" || model == "gemma4",
          "{}: the tokenizer is of the kind {}, but only gpt2, llama and gemma4 are implemented",
          file.source(), Excerpt(model));
  TokenizerDefinition definition;
  auto& [pipeline, vocabulary] = definition;
  if (model == "gpt2") {
    pipeline = ReadByteLevelPipeline(file);
  } else {
    pipeline.marks_spaces = true;
    pipeline.prepends_mark = file.Get<bool>("tokenizer.ggml.add_space_prefix", !is_gemma);
  }
  vocabulary.tokens = ReadTokens(file, rows);
  const IdsBySpelling ids = IndexTokens(vocabulary.tokens);
  vocabulary.merges =
      model == "llama" ? DeriveMerges(file, vocabulary.tokens, ids) : ReadListedMerges(file, ids);
  vocabulary.unknown_id = ReadGgufTokenId(file, "unknown", vocabulary);
  // Gemma 4 always gets one, whatever its early files say.
  if (model == "gemma4" ||
      file.Get<bool>("tokenizer.ggml.add_bos_token", model == "llama" || pipeline.ignore_merges))
    vocabulary.bos_id = ReadGgufTokenId(file, "bos", vocabulary);
  // SmolLM3 was trained with Llama 3's tokenizer. Its published files name another only because
  // that one adds no BOS.
  if (architecture == "smollm3" && file.Get<std::string>("tokenizer.ggml.pre", "") == "smaug-bpe")
    pipeline.ignore_merges = true;
  return definition;
}

std::vector<int32_t> ReadGgufStopIds(const GgufFile& file, const Vocabulary& vocabulary) {
  std::vector<int32_t> ids;
  const auto add = [&](int32_t id) {
    if (id >= 0 && id < std::ssize(vocabulary.tokens) && std::ranges::count(ids, id) == 0)
      ids.push_back(id);
  };
  for (const char* role : {"eos", "eot", "eom"}) add(ReadGgufTokenId(file, role, vocabulary));
  std::ranges::for_each(
      file.Get("tokenizer.ggml.eos_token_ids", std::optional(std::vector<int32_t>())), add);
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    if (std::ranges::count(kStopMarks, vocabulary.tokens[id].spelling) > 0) add(id);
  }
  return ids;
}

int32_t ReadGgufTokenId(const GgufFile& file, std::string_view role, const Vocabulary& vocabulary) {
  const auto id = file.Get<uint32_t>(Format("tokenizer.ggml.{}_token_id", role), UINT32_MAX);
  return id < vocabulary.tokens.size() ? static_cast<int32_t>(id) : -1;
}

}  // namespace lapidary
