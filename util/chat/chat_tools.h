#pragma once

#include <cstddef>
#include <vector>

#include "util/io/json.h"

// What a chat's tools and their results mean, whichever way a record writes them.
namespace lapidary {

struct MessageForms;

// The schema of an object that holds the arguments of a tool's "function". Throws if its parameters
// are no object.
OrderedJson ArgumentsSchema(const OrderedJson& function);

// The tool in a form in which the template shows its parameters. Throws if it would leave one out
// because of its name.
OrderedJson FitTool(OrderedJson tool, const MessageForms& forms);

// For each message that is a result, the name of the tool that gave it: by its "tool_call_id", its
// own "name" or its place among the results. Null for other messages, and where none of that tells.
std::vector<OrderedJson> NameResults(const OrderedJson& messages);

}  // namespace lapidary
