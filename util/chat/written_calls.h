#pragma once

#include <optional>

#include "util/chat/call_syntax.h"
#include "util/jinja/value.h"

// For templates that show the tools, but leave it to a reply's content to hold its calls.
namespace lapidary {

// The content, and after it a message's "tool_calls" in kJsonInTags or kPython. Names and values
// keep their origins. Nothing unless each call has a "function" with a name, and any arguments are
// an object.
std::optional<jinja::Text> WithCallsWritten(jinja::Text content, const jinja::Value& calls,
                                            CallSyntax syntax);

}  // namespace lapidary
