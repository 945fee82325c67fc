#include "backprop/formats/gguf_vocabulary.h"

#include <algorithm>
#include <utility>

#include "util/tokenizer/bpe.h"
#include "util/tokenizer/pre_tokenizer.h"
#include "util/tokenizer/word_encoder.h"

namespace lapidary {
namespace {

using enum GgufTokenType;

void RequirePossible(bool possible, const std::string& source, std::string_view cause) {
  Require(possible,
          "{} cannot be written as GGUF, since llama.cpp would give other ids: {}; use --format hf",
          source, cause);
}

// Ollama cuts user-defined tokens out in the order of their ids, and so would split a run of
// newlines or tabs into single ones. As a normal token, it is reached by way of the shorter runs.
bool IsReachableRun(const std::vector<Token>& tokens, int32_t id) {
  const Token& token = tokens[id];
  const std::string& run = token.spelling;
  if (!token.is_added || token.is_control || run.empty() || (run[0] != '\n' && run[0] != '\t') ||
      run.find_first_not_of(run[0]) != std::string::npos) {
    return false;
  }
  std::vector<const Token*> by_length(run.size() + 1);
  for (const Token& other : tokens) {
    if (run.starts_with(other.spelling)) by_length[other.spelling.size()] = &other;
  }
  for (size_t length = run.size() - 1; length > 0; --length) {
    const Token* const shorter = by_length[length];
    if (shorter == nullptr || shorter->is_control) return false;
    if (!shorter->is_added) break;
  }
  return true;
}

GgufTokenType TypeOf(const TokenizerDefinition& definition, int32_t id) {
  const Token& token = definition.vocabulary.tokens[id];
  if (token.is_control && IsParsedMark(token.spelling)) return kUserDefined;
  if (token.is_control) return id == definition.vocabulary.unknown_id ? kUnknown : kControl;
  if (definition.pipeline.byte_level) return token.is_added ? kUserDefined : kNormal;
  if (FallbackByte(token.spelling)) return kByte;
  if (IsReachableRun(definition.vocabulary.tokens, id)) return kNormal;
  // Gemma's runs of space marks are added tokens, but text with spaces reaches them by merges.
  const bool has_mark = token.spelling.find(kSpaceMark) != std::string::npos;
  return token.is_extra || (token.is_added && !has_mark) ? kUserDefined : kNormal;
}

// llama.cpp's name for the way that text is split into words.
std::string PreTokenizerName(const Pipeline& pipeline, const std::string& source) {
  const bool is_gpt2 = pipeline.pattern == kGpt2WordPattern;
  const bool is_llama3 = pipeline.pattern.find("{1,3}") != std::string::npos;
  RequirePossible(pipeline.prefix == Pipeline::Prefix::kNever, source,
                  "it has no add_prefix_space for ByteLevel");
  if (pipeline.pattern == kTekkenWordPattern) {
    RequirePossible(pipeline.ignore_merges && pipeline.digits == Pipeline::Digits::kUncut, source,
                    "it has Tekken's pattern only with ignore_merges, and without Digits");
    return "tekken";
  }
  RequirePossible(is_llama3 || !pipeline.ignore_merges, source,
                  "it has ignore_merges only with Llama 3's pattern");
  if (is_gpt2 && pipeline.digits == Pipeline::Digits::kSingle) return "smollm";
  RequirePossible(pipeline.digits == Pipeline::Digits::kUncut, source,
                  "it has Digits only as individual_digits, and with GPT-2's pattern");
  if (is_llama3) return pipeline.ignore_merges ? "llama-bpe" : "smaug-bpe";
  if (pipeline.pattern == kQwen35WordPattern) return "qwen35";
  return is_gpt2 ? "gpt-2" : "qwen2";
}

GgufMetadata ByteLevelKeys(const TokenizerDefinition& definition, const std::string& source) {
  GgufMetadata keys = GgufMerges(definition);
  keys["tokenizer.ggml.model"] = std::string("gpt2");
  keys["tokenizer.ggml.pre"] = PreTokenizerName(definition.pipeline, source);
  return keys;
}

// Like SentencePiece, llama.cpp has no list of merges: it joins any two neighbours that spell a
// token. The merges do the same unless they leave some token's own spelling in two parts.
void RequireNoMissingMerge(const TokenizerDefinition& definition, const std::string& source) {
  const auto& [pipeline, vocabulary] = definition;
  const Bpe bpe(vocabulary, pipeline, source);
  Encoding encoding;
  WordMemory memory;
  WordEncoder encoder(bpe, memory, encoding);
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    if (TypeOf(definition, id) != kNormal || IsReachableRun(vocabulary.tokens, id)) continue;
    const std::string& spelling = vocabulary.tokens[id].spelling;
    const size_t before = encoding.ids.size();
    encoder.Encode({.text = spelling});
    const bool spans_words =
        pipeline.splits_at_marks && spelling.find(kSpaceMark, 1) != std::string::npos;
    if (encoding.ids.size() == before + 2 || spans_words) {
      RequirePossible(false, source,
                      Format("it would make the token \"{}\", which this never does", spelling));
    }
  }
}

GgufMetadata ByteFallbackKeys(const TokenizerDefinition& definition, int64_t rows,
                              const std::string& source, std::vector<std::string>& warnings) {
  const auto& [pipeline, vocabulary] = definition;
  RequireNoMissingMerge(definition, source);
  // The token with the highest score is made first.
  std::vector<float> scores(rows, -static_cast<float>(vocabulary.merges.size()));
  for (size_t rank = vocabulary.merges.size(); rank-- > 0;) {
    scores[vocabulary.merges[rank][2]] = -static_cast<float>(rank);
  }
  // A run grows to its longest before the next one starts, as it does when it is cut out whole.
  for (int32_t id = 0; id < std::min(rows, std::ssize(vocabulary.tokens)); ++id) {
    if (IsReachableRun(vocabulary.tokens, id))
      scores[id] = static_cast<float>(vocabulary.tokens[id].spelling.size());
  }
  const bool has_prefix = pipeline.prefix != Pipeline::Prefix::kNever;
  if (has_prefix ||
      (pipeline.prepends_mark && std::ranges::any_of(vocabulary.tokens, &Token::normalized))) {
    warnings.emplace_back(
        "llama.cpp puts a space before all text, and this tokenizer does not always: ids can "
        "differ where text starts with a space or follows a control token, as in a chat");
  }
  return {{"tokenizer.ggml.model", std::string("llama")},
          {"tokenizer.ggml.pre", std::string("default")},
          {"tokenizer.ggml.scores", std::move(scores)},
          {"tokenizer.ggml.add_space_prefix", has_prefix || pipeline.prepends_mark}};
}

int32_t NamedId(const Tokenizer& tokenizer, const std::string& role) {
  const auto named = tokenizer.named_tokens().find(role);
  if (named == tokenizer.named_tokens().end()) return -1;
  const std::vector<int32_t> ids = tokenizer.Encode(named->second, /*parse_special=*/true);
  return ids.size() == 1 ? ids.front() : -1;
}

}  // namespace

bool IsParsedMark(std::string_view spelling) {
  constexpr auto kMarks =
      std::to_array<std::string_view>({"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>",
                                       "<|tool_response>", "<tool_response|>", "<|\"|>"});
  return std::ranges::count(kMarks, spelling) > 0;
}

GgufMetadata GgufMerges(const TokenizerDefinition& definition) {
  const std::vector<Token>& tokens = definition.vocabulary.tokens;
  std::vector<std::string> merges;
  merges.reserve(definition.vocabulary.merges.size());
  for (const auto& [left, right, merged] : definition.vocabulary.merges) {
    if (tokens[merged].is_control) continue;
    merges.push_back(tokens[left].spelling + ' ' + tokens[right].spelling);
  }
  return {{"tokenizer.ggml.merges", std::move(merges)}};
}

GgufMetadata GgufVocabulary(const TokenizerDefinition& definition, int64_t rows,
                            const std::string& source, std::vector<std::string>& warnings) {
  const auto& [pipeline, vocabulary] = definition;
  // There is a token for each row. Qwen has spare rows, and Gemma 3 an image token without one.
  std::vector<std::string> spellings;
  std::vector<int32_t> types;
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const Token& token = vocabulary.tokens[id];
    Require(id < rows || token.is_extra, "{} has more tokens than the model's vocab_size of {}",
            source, rows);
    if (id >= rows) continue;
    if (token.lstrip || token.rstrip || token.single_word) {
      RequirePossible(false, source,
                      Format("it has no lstrip, rstrip or single_word for {}", token.spelling));
    }
    spellings.push_back(token.spelling);
    types.push_back(static_cast<int32_t>(TypeOf(definition, id)));
  }
  while (std::ssize(spellings) < rows) spellings.push_back(Format("[PAD{}]", spellings.size()));
  types.resize(rows, static_cast<int32_t>(kUnused));

  GgufMetadata keys = pipeline.byte_level ? ByteLevelKeys(definition, source)
                                          : ByteFallbackKeys(definition, rows, source, warnings);
  keys["tokenizer.ggml.tokens"] = std::move(spellings);
  keys["tokenizer.ggml.token_type"] = std::move(types);
  if (pipeline.nfc) {
    warnings.emplace_back(
        "llama.cpp does not normalise text to NFC, as this tokenizer does: ids can differ where an "
        "accent is a character of its own");
  }
  return keys;
}

GgufMetadata GgufTokenRoles(const Tokenizer& tokenizer, int64_t rows, std::vector<int32_t> stop_ids,
                            std::vector<std::string>& warnings) {
  GgufMetadata keys = {{"tokenizer.ggml.add_bos_token", tokenizer.bos_id() >= 0},
                       {"tokenizer.ggml.add_eos_token", false}};
  const auto give = [&](const char* role, int32_t id) {
    if (id < 0 || id >= rows) return;
    keys[Format("tokenizer.ggml.{}_token_id", role)] = static_cast<uint32_t>(id);
  };
  // llama.cpp's chat templates take bos_token and eos_token from these. Left out, they would be
  // arbitrary tokens.
  const int32_t eos =
      tokenizer.eos_id() < 0 && !stop_ids.empty() ? stop_ids[0] : tokenizer.eos_id();
  give("eos", eos);
  give("eot", eos);  // Without one, Ollama stops a Gemma 3 at id 106.
  for (const int32_t id : {eos, NamedId(tokenizer, "bos_token"), tokenizer.bos_id()})
    give("bos", id);
  give("unknown", NamedId(tokenizer, "unk_token"));
  give("padding", tokenizer.pad_id());

  std::erase(stop_ids, eos);
  for (const char* role : {"eot", "eom"}) {
    if (stop_ids.empty()) break;
    const int32_t id = stop_ids.front();
    give(role, id);
    std::erase(stop_ids, id);
  }
  for (const int32_t id : stop_ids) {
    warnings.push_back(Format("GGUF holds three stop tokens, so llama.cpp may not stop at {}",
                              tokenizer.Spelling(id)));
  }
  return keys;
}

}  // namespace lapidary
