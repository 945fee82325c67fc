#pragma once

#include <string_view>

#include "util/chat/chat_renderer.h"

// Finds out, by rendering small chats, in which form a template takes reasoning, tools, calls and
// results.
namespace lapidary {

// All but `takes_result`. `terminator` ends a plain reply, and is empty if the template writes
// none.
MessageForms FindMessageForms(const ChatRenderer& renderer, const Tokenizer& tokenizer,
                              std::string_view terminator);

// Whether the template shows all of this result of a tool, which is an object or a list.
bool TakesResult(const ChatRenderer& renderer, MessageForms forms, const OrderedJson& result);

}  // namespace lapidary
