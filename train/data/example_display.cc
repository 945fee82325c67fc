#include "train/data/example_display.h"

#include <span>
#include <string_view>

#include "util/format.h"
#include "util/text/utf8.h"

namespace lapidary {
namespace {

// Controls, those that reorder or break a line, and the marks that are used here.
bool NeedsEscape(int32_t code_point) {
  const auto within = [&](int32_t low, int32_t high) {
    return code_point >= low && code_point <= high;
  };
  return code_point < ' ' || within(0x7F, 0x9F) || within(0x2028, 0x202E) ||
         within(0x2066, 0x2069) || within(U'‹', U'›') || within(U'⟦', U'⟧');
}

std::string Escape(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code_point, bytes] = FirstCharacter(text);
    if (code_point < 0) {
      shown += Format("\\x{:02x}", static_cast<uint8_t>(text.front()));
    } else if (code_point == '\n') {
      shown += "\\n\n";
    } else if (code_point == '\t') {
      shown += "\\t";
    } else if (code_point == '\\') {
      shown += "\\\\";
    } else if (NeedsEscape(code_point)) {
      shown += Format("\\u{:04x}", code_point);
    } else {
      shown += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return shown;
}

std::string MarkScored(const std::string& text, Marking marking) {
  return marking == Marking::kColour ? "\x1b[1;32m" + text + "\x1b[0m" : "⟦" + text + "⟧";
}

std::string ShowTokens(std::span<const int32_t> ids, const Tokenizer* tokenizer) {
  std::string shown;
  std::string text;  // Escaped as a whole, since a character may span several tokens.
  for (const int32_t id : ids) {
    const bool is_known = tokenizer != nullptr && id < tokenizer->vocab_size();
    if (is_known && !tokenizer->IsControl(id)) {
      text += tokenizer->Spelling(id);
      continue;
    }
    shown += Escape(text);
    shown += Format("‹{}›", is_known ? Escape(tokenizer->Spelling(id)) : std::to_string(id));
    text.clear();
  }
  return shown + Escape(text);
}

}  // namespace

std::string ShowText(std::string_view text) {
  std::string shown = Escape(text);
  std::erase(shown, '\n');
  return shown;
}

std::string ShowExample(const Example& example, const Tokenizer* tokenizer, Marking marking) {
  const auto is_scored = [&](size_t at) { return at > 0 && example.labels[at] != kUnscored; };
  std::string shown;
  for (size_t begin = 0, end = 0; begin < example.input_ids.size(); begin = end) {
    while (end < example.input_ids.size() && is_scored(end) == is_scored(begin)) ++end;
    const std::string run =
        ShowTokens(std::span(example.input_ids).subspan(begin, end - begin), tokenizer);
    shown += is_scored(begin) ? MarkScored(run, marking) : run;
  }
  return shown;
}

std::string Legend(Marking marking) {
  return MarkScored("scored tokens", marking) + ", ‹control tokens and ids›";
}

}  // namespace lapidary
