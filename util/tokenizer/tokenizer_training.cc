#include "util/tokenizer/tokenizer_training.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "util/error.h"
#include "util/tokenizer/tokenizer_json.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// SentencePiece learns no token that holds a tab. So runs of tabs are given to it ready-made, and
// a tab can stand in for a character that it should not see.
constexpr char kBoundary = '\t';
constexpr const char* kTabRuns = "\t,\t\t,\t\t\t,\t\t\t\t";
// It skips a whole chunk that holds U+2585, its own mark for an unknown character.
constexpr int32_t kUnknownMark = 0x2585;

template <typename Visit>
void ForEachCharacter(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const Character character = FirstCharacter(text);
    visit(character.code_point, text.substr(0, character.bytes));
    text.remove_prefix(character.bytes);
  }
}

// The space, and the `limit` most frequent of the other characters.
std::unordered_set<int32_t> ChooseAlphabet(const std::vector<std::string>& chunks, int64_t limit) {
  std::unordered_map<int32_t, int64_t> counts;
  for (const std::string& chunk : chunks) {
    ForEachCharacter(chunk, [&](int32_t code_point, std::string_view) { ++counts[code_point]; });
  }
  std::vector<std::pair<int64_t, int32_t>> ranking;
  for (const auto& [code_point, count] : counts) {
    if (code_point > 0 && code_point != ' ' && code_point != kBoundary &&
        code_point != kUnknownMark) {
      ranking.emplace_back(-count, code_point);
    }
  }
  std::ranges::sort(ranking);
  ranking.resize(std::min(std::ssize(ranking), limit));
  std::unordered_set<int32_t> alphabet = {' '};
  for (const auto& entry : ranking) alphabet.insert(entry.second);
  return alphabet;
}

// SentencePiece fails if the characters alone overflow the vocabulary, as in Chinese text they
// can. Hiding the rare ones leaves them to byte fallback, and a quarter of the room to merges.
std::vector<std::string> WithoutRareCharacters(const std::vector<std::string>& chunks,
                                               int64_t vocab_size) {
  const auto alphabet = ChooseAlphabet(chunks, (vocab_size - kMinVocabSize) * 3 / 4);
  // Without a token of its own, a space would decode as U+2581.
  std::vector<std::string> sentences = {" "};
  for (const std::string& chunk : chunks) {
    std::string& sentence = sentences.emplace_back();
    ForEachCharacter(chunk, [&](int32_t code_point, std::string_view bytes) {
      sentence += alphabet.contains(code_point) ? bytes : std::string_view(&kBoundary, 1);
    });
  }
  return sentences;
}

std::string TrainSentencePiece(const std::vector<std::string>& sentences, int64_t vocab_size) {
  const std::unordered_map<std::string, std::string> options = {
      {"model_type", "bpe"},
      {"vocab_size", std::to_string(vocab_size)},
      {"hard_vocab_limit", "false"},
      {"byte_fallback", "true"},
      {"character_coverage", "1.0"},
      {"required_chars", std::string(kSpaceMark)},
      {"normalization_rule_name", "identity"},
      {"add_dummy_prefix", "false"},
      {"remove_extra_whitespaces", "false"},
      {"allow_whitespace_only_pieces", "true"},
      {"split_digits", "true"},
      {"max_sentence_length", "16384"},
      {"num_threads", "1"},
      {"pad_id", "0"},
      {"eos_id", "1"},
      {"bos_id", "2"},
      {"unk_id", "3"},
      {"pad_piece", "<pad>"},
      {"eos_piece", "<eos>"},
      {"bos_piece", "<bos>"},
      {"unk_piece", "<unk>"},
      {"control_symbols", "<start_of_turn>,<end_of_turn>"},
      {"user_defined_symbols", kTabRuns},
  };
  constexpr int kErrorsOnly = 2;
  sentencepiece::SetMinLogLevel(kErrorsOnly);
  std::string model;
  const auto status = sentencepiece::SentencePieceTrainer::Train(options, sentences, &model);
  Require(status.ok(), "cannot train a tokenizer: {}", status.ToString());
  return model;
}

// SentencePiece merges any two pieces whose result is a piece, preferring the result with the
// lowest id. Listing every split of every piece in that order says the same.
Vocabulary ToVocabulary(const std::string& model) {
  sentencepiece::SentencePieceProcessor pieces;
  const auto status = pieces.LoadFromSerializedProto(model);
  Require(status.ok(), "cannot load the trained tokenizer: {}", status.ToString());
  Vocabulary vocabulary{.bos_id = pieces.bos_id()};
  std::unordered_map<std::string_view, int32_t> id_of_learned;
  for (int32_t id = 0; id < pieces.GetPieceSize(); ++id) {
    const std::string& spelling = pieces.IdToPiece(id);
    const bool is_control = pieces.IsControl(id) || pieces.IsUnknown(id);
    const bool is_added = is_control || spelling.starts_with(kBoundary);
    vocabulary.tokens.push_back(
        {.spelling = spelling, .is_added = is_added, .is_control = is_control});
    if (!is_added && !pieces.IsByte(id)) id_of_learned[spelling] = id;
  }
  for (const auto& [spelling, id] : id_of_learned) {
    for (size_t cut = 1; cut < spelling.size(); ++cut) {
      const auto left = id_of_learned.find(spelling.substr(0, cut));
      const auto right = id_of_learned.find(spelling.substr(cut));
      if (left != id_of_learned.end() && right != id_of_learned.end()) {
        vocabulary.merges.push_back({left->second, right->second, id});
      }
    }
  }
  std::ranges::sort(vocabulary.merges, {},
                    [](const auto& merge) { return std::pair(merge[2], merge[0]); });
  return vocabulary;
}

}  // namespace

Tokenizer TrainTokenizer(const std::vector<std::string>& chunks, int64_t vocab_size) {
  Require<UsageError>(vocab_size >= kMinVocabSize && vocab_size <= kMaxVocabSize,
                      "--vocab-size is {}, but must be from {} (the bytes and the control tokens) "
                      "to {}",
                      vocab_size, kMinVocabSize, kMaxVocabSize);
  std::string model = TrainSentencePiece(WithoutRareCharacters(chunks, vocab_size), vocab_size);
  std::string json = ToTokenizerJson(ToVocabulary(model));
  return {{.tokenizer_json = std::move(json), .tokenizer_model = std::move(model)}, "(trained)"};
}

}  // namespace lapidary
