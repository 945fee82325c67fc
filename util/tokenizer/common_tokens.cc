#include "util/tokenizer/common_tokens.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string>
#include <string_view>

#include "util/tokenizer/regex.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// The chance of each byte after the one before it, in some tokens. That tells scripts apart, and to
// a degree the languages that share one.
class BytePairs {
 public:
  void Count(std::string_view text) {
    size_t last = 0;
    for (const char letter : text) {
      const size_t byte = Folded(letter);
      anywhere_.Add(byte);
      after_[last].Add(byte);
      last = byte;
    }
  }

  double LogChance(std::string_view text) const {
    double sum = 0;
    size_t last = 0;
    for (const char letter : text) {
      const size_t byte = Folded(letter);
      sum += std::log(after_[last].Chance(byte, anywhere_.Chance(byte, 1.0 / 256)));
      last = byte;
    }
    return sum;
  }

 private:
  struct Counts {
    void Add(size_t byte) {
      ++of_byte[byte];
      ++total;
    }
    // As if 32 more bytes had been drawn by the `prior`.
    double Chance(size_t byte, double prior) const {
      return (of_byte[byte] + 32 * prior) / (total + 32);
    }

    std::array<double, 256> of_byte{};
    double total = 0;
  };

  static size_t Folded(char letter) {
    return static_cast<uint8_t>(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
  }

  Counts anywhere_;
  std::vector<Counts> after_ = std::vector<Counts>(256);
};

// Empty for the tokens that are no part of any language.
std::string TextOf(const Token& token, const Pipeline& pipeline) {
  if (token.is_added || IsPlaceholder(token)) return "";
  if (pipeline.byte_level) return ByteLevelBytes(token.spelling).value_or("");
  return FallbackByte(token.spelling) ? "" : WithSpaces(token.spelling);
}

// From 1, in the order in which the merges first use the tokens, which is about that of their
// frequency in the text that the tokenizer was trained on. Ids are not: characters may come last.
std::vector<int32_t> FrequencyRanks(const Vocabulary& vocabulary) {
  std::vector<int32_t> ranks(vocabulary.tokens.size());
  int32_t last = 0;
  const auto place = [&](int32_t& rank) { rank = rank == 0 ? ++last : rank; };
  for (const auto& merge : vocabulary.merges) {
    for (const int32_t id : merge) place(ranks[id]);
  }
  std::ranges::for_each(ranks, place);
  return ranks;
}

}  // namespace

// By Zipf's law, a token's frequency in all languages together goes as 1 / rank. In one language it
// is higher by the ratio of its spelling's chance in the sample to that in the vocabulary.
std::vector<int32_t> CommonTokens(const TokenizerDefinition& definition,
                                  std::span<const int32_t> sample) {
  // The pairs of a word are not independent, and a sample has a subject as well as a language. So
  // the ratio counts by its square root, and a token gains at most e^3, or 20 times.
  constexpr double kWeight = 0.5;
  constexpr double kMostGain = 3;
  std::vector<std::string> texts;
  BytePairs in_vocabulary;
  for (const Token& token : definition.vocabulary.tokens)
    in_vocabulary.Count(texts.emplace_back(TextOf(token, definition.pipeline)));
  BytePairs in_sample;
  for (const int32_t id : sample) {
    if (id < std::ssize(texts)) in_sample.Count(texts[id]);
  }

  const Regex symbols(R"([0-9\p{P}\p{S}\s]*)");  // Every language has them.
  const std::vector<int32_t> ranks = FrequencyRanks(definition.vocabulary);
  std::vector<double> scores(texts.size());
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < std::ssize(texts); ++id) {
    const std::string& text = texts[id];
    if (text.empty()) continue;
    double gain = kWeight * (in_sample.LogChance(text) - in_vocabulary.LogChance(text));
    if (FindInvalidUtf8(text) == std::string::npos && symbols.MatchLength(text) == text.size())
      gain = std::max(gain, 0.0);
    scores[id] = std::min(gain, kMostGain) - std::log(ranks[id]);
    ids.push_back(id);
  }
  std::ranges::stable_sort(ids, std::greater(), [&](int32_t id) { return scores[id]; });
  return ids;
}

}  // namespace lapidary
