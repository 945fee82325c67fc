#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "util/tokenizer/pipeline.h"
#include "util/tokenizer/regex.h"
#include "util/tokenizer/segmenter.h"
#include "util/tokenizer/traced_text.h"

namespace lapidary {

// Whether a pattern is one of those below. For these it is known that PCRE2 agrees with
// Oniguruma, that matching takes linear time, and where text can be cut.
bool IsKnownWordPattern(std::string_view pattern);

// Whether each known pattern ends a word between two valid characters, and finds the same words on
// either side without the other.
bool AlwaysSplitsWords(std::string_view two_characters);

// With digits in threes, it is Llama 3's.
std::string QwenWordPattern(bool digits_in_threes);
// Qwen2's, but a combining mark counts as a letter.
inline constexpr std::string_view kQwen35WordPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// Of Mistral Nemo and Small. It also splits where the case changes.
inline constexpr std::string_view kTekkenWordPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kGpt2WordPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The second stage of encoding: splits text into words, which no token spans.
class PreTokenizer {
 public:
  using WordVisitor = std::function<void(const TracedText&)>;

  explicit PreTokenizer(Pipeline pipeline);

  // For text that is not empty.
  void Split(const TracedText& text, Place place, const WordVisitor& on_word) const;

 private:
  void SplitAtDigits(const TracedText& text, const WordVisitor& on_word) const;
  void SplitByPattern(const TracedText& text, const WordVisitor& on_word) const;

  Pipeline pipeline_;
  std::optional<Regex> word_;
};

}  // namespace lapidary
