#include "util/tokenizer/traced_text.h"

#include <algorithm>

#include "util/tokenizer/pipeline.h"

namespace lapidary {

TracedText TracedText::Slice(size_t begin, size_t end) const {
  return {.text = text.substr(begin, end - begin),
          .traces = traces,
          .offset = offset + begin,
          .origins = origins.empty() ? origins : origins.subspan(begin, end - begin)};
}

ByteRange TracedText::Origin(size_t begin, size_t end) const {
  if (origins.empty()) return {.begin = offset + begin, .end = offset + end};
  return {.begin = origins[begin].begin, .end = origins[end - 1].end};
}

void TextEditor::CopyUntil(size_t end) {
  text_ += source_.text.substr(position_, end - position_);
  for (size_t at = position_; source_.traces && at < end; ++at) {
    origins_.push_back(source_.Origin(at, at + 1));
  }
  position_ = end;
}

void TextEditor::Replace(size_t begin, size_t end, std::string_view replacement) {
  CopyUntil(begin);
  text_ += replacement;
  if (source_.traces) {
    origins_.resize(text_.size(), source_.Origin(begin, std::max(end, begin + 1)));
  }
  position_ = end;
}

void TextEditor::MarkSpaces() {
  for (size_t at = 0; (at = source_.text.find(' ', position_)) != std::string_view::npos;) {
    Replace(at, at + 1, kSpaceMark);
  }
}

TracedText TextEditor::Finish() {
  if (text_.empty() && position_ == 0) return source_;
  CopyUntil(source_.text.size());
  return {.text = text_, .traces = source_.traces, .origins = origins_};
}

}  // namespace lapidary
