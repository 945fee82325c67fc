#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "util/tokenizer/added_tokens.h"
#include "util/tokenizer/pipeline.h"
#include "util/tokenizer/traced_text.h"
#include "util/tokenizer/vocabulary.h"

namespace lapidary {

// Where a piece of text lies, which decides whether it gets a leading space.
enum class Place : uint8_t { kStart, kAfterCut, kAfterToken };

// The first stage of encoding: cuts out the added tokens, and normalizes what lies between them.
class Segmenter {
 public:
  // The ranges are in the original text, if that is traced.
  struct Visitor {
    std::function<bool(ByteRange)> is_control;  // Whether the control string there counts.
    std::function<void(int32_t id, ByteRange)> on_token;
    std::function<void(const TracedText&, Place)> on_text;  // Never empty text. May be null.
  };

  Segmenter(const Vocabulary& vocabulary, Pipeline pipeline);

  void Split(const TracedText& text, Place place, const Visitor& visitor) const;

  // The string by which an added token is found.
  std::string Content(const Token& token) const;

  // Whether this stage gives the same if `text` is cut at `cut`, between `left` and `right`, and
  // leaves both as they are, bar marking a space.
  bool CanCut(std::string_view text, size_t cut, int32_t left, int32_t right) const;

 private:
  void Normalize(const TracedText& text, Place place,
                 const std::function<void(const TracedText&)>& use) const;

  Pipeline pipeline_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
};

}  // namespace lapidary
