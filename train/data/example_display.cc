#include "train/data/example_display.h"

#include <span>
#include <string_view>

#include "util/log.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// Also of the marks that are used here.
std::string Escape(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code_point, bytes] = FirstCharacter(text);
    if (code_point == '\n') {
      shown += "\\n\n";
    } else if (code_point == '\t') {
      shown += "\\t";
    } else if (code_point == '\\') {
      shown += "\\\\";
    } else if (std::u32string_view(U"‹›⟦⟧").find(code_point) != std::u32string_view::npos) {
      shown += Format("\\u{:04x}", code_point);
    } else {
      shown += ForTerminal(text.substr(0, bytes));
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
