#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// A view of text that knows where in the caller's original each of its bytes came from.
struct TracedText {
  std::string_view text;
  bool traces = false;                 // If not, nobody will ask for an origin.
  size_t offset = 0;                   // Of text that was never edited.
  std::span<const ByteRange> origins;  // Of edited text, by byte.

  TracedText Slice(size_t begin, size_t end) const;
  // For a range that is not empty.
  ByteRange Origin(size_t begin, size_t end) const;
};

// Edits text from left to right, and copies it only if there is an edit.
class TextEditor {
 public:
  explicit TextEditor(const TracedText& source) : source_(source) {}

  // An insertion counts as coming from the byte after it, which must exist.
  void Replace(size_t begin, size_t end, std::string_view replacement);
  // Turns each remaining space into its mark.
  void MarkSpaces();
  // The result lives as long as the editor and its source.
  TracedText Finish();

 private:
  void CopyUntil(size_t end);

  TracedText source_;
  size_t position_ = 0;
  std::string text_;
  std::vector<ByteRange> origins_;
};

}  // namespace lapidary
