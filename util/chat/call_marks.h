#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace lapidary {

class ChatRenderer;
class Tokenizer;
struct MessageForms;

// The tokens of a template that writes a call as Gemma 4's and FunctionGemma's do:
//
//   OPEN call:NAME{KEY:QUOTE text QUOTE,KEY:1} CLOSE
//
// A string has no escapes, so only the token, not its spelling, tells where one ends.
struct CallMarks {
  int32_t open;
  int32_t close;
  int32_t quote;
  // The tags around its tools, calls and results that the tokenizer does not class as control
  // tokens, and so would make of any text that spells them.
  std::vector<int32_t> unguarded;

  std::vector<int32_t> ids() const { return {open, close, quote}; }
};

// Nothing if the template writes calls in another way, or the marks are not tokens of their own.
std::optional<CallMarks> FindCallMarks(const ChatRenderer& renderer, const MessageForms& forms,
                                       const Tokenizer& tokenizer);

}  // namespace lapidary
