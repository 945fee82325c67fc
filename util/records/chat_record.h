#pragma once

#include "util/records/fields.h"
#include "util/records/record.h"

namespace lapidary {

// Fills in a record whose columns hold messages, a prompt and its reply, or a preferred reply. A
// preferred text with no prompt gives plain text, and all else a chat.
void ReadChatRecord(Fields& fields, Record& record);

}  // namespace lapidary
