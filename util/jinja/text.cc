#include "util/jinja/text.h"

#include <algorithm>

#include "util/jinja/budget.h"
#include "util/utf8.h"

namespace lapidary::jinja {
namespace {

// The span within [begin, end), counted from `begin`.
Span Clamped(const Span& span, size_t begin, size_t end) {
  return {std::clamp(span.begin, begin, end) - begin, std::clamp(span.end, begin, end) - begin,
          span.origin};
}

}  // namespace

void Text::AddSpan(const Span& span) {
  Budget::Charge(sizeof(Span));
  if (!spans_.empty() && spans_.back().origin == span.origin && spans_.back().end == span.begin) {
    spans_.back().end = span.end;
  } else {
    Budget::CheckSize(spans_.size() * sizeof(Span));
    spans_.push_back(span);
  }
}

Text& Text::Append(std::string_view bytes, Origin origin) {
  Budget::CheckSize(size() + bytes.size());
  Budget::Charge(1 + bytes.size());
  if (origin != kFromTemplate) AddSpan({size(), size() + bytes.size(), origin});
  bytes_ += bytes;
  return *this;
}

Text& Text::Append(const Text& other) {
  for (const Span& span : other.spans_) {
    AddSpan({size() + span.begin, size() + span.end, span.origin});
  }
  return Append(other.view());
}

Text Text::Slice(size_t begin, size_t end) const {
  Text slice(view().substr(begin, end - begin));
  for (auto span = std::ranges::lower_bound(spans_, begin, {}, &Span::end);
       span != spans_.end() && span->begin <= end; ++span) {
    const Span part = Clamped(*span, begin, end);
    if (part.begin < part.end || span->begin == span->end || begin == end) slice.AddSpan(part);
  }
  return slice;
}

Text Text::Trimmed(size_t begin, size_t end) const {
  Text trimmed(view().substr(begin, end - begin));
  for (const Span& span : spans_) trimmed.AddSpan(Clamped(span, begin, end));
  return trimmed;
}

Text Text::Rewritten(const Writer& write) const {
  Budget::Charge(size());
  Text result;
  size_t offset = 0;
  const auto rewrite_until = [&](size_t end, Origin origin) {
    std::string run;
    while (offset < end) {
      const Character character = FirstCharacter(view().substr(offset));
      write(character.code_point, offset, run);
      offset += character.bytes;
    }
    result.Append(run, origin);
  };
  for (const Span& span : spans_) {
    rewrite_until(span.begin, kFromTemplate);
    rewrite_until(span.end, span.origin);
  }
  rewrite_until(size(), kFromTemplate);
  return result;
}

}  // namespace lapidary::jinja
