#pragma once

#include <vector>

#include "util/chat/chat_format.h"
#include "util/records/record.h"

namespace lapidary {

// An example for the record's reply, and then one for its rejected reply if it has that. What the
// two have in common before their replies is not scored, and nor is anything before a lone reply.
// Ids need neither a tokenizer nor a format, and texts no format.
std::vector<Example> EncodeJudgedReplies(const Record& record, const Tokenizer* tokenizer,
                                         const ChatFormat* format, bool parse_special);

// The prompt of one example with the reply of another, in at most `length` ids.
Example Mismatched(const Example& prompt, const Example& reply, int64_t length);

}  // namespace lapidary
