#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "util/io/json.h"

// Compares the calls that a model wrote with a record's. Here calls are a message's "tool_calls".
namespace lapidary {

// A list with each call's "name" and "arguments".
Json NamesAndArguments(const OrderedJson& calls);
// The same of the calls that a text writes as JSON objects, as most templates do.
Json FindJsonCalls(std::string_view text);

// Gives a reply of nothing but the calls, in the model's own syntax, which serves where that is not
// JSON.
using CallRenderer = std::function<std::string(const OrderedJson&)>;

// Whether the text makes just these calls. Arguments are compared as values, in any order, and text
// before the calls does not count.
bool MakesCalls(std::string_view text, const OrderedJson& calls, const CallRenderer& render);

// What the syntax has before the name of the first call.
std::string CallOpening(const OrderedJson& calls, const CallRenderer& render);

// A turn's "calls_correct", the sorted names "tools_wanted" and "tools_called", and the arguments
// as CompareFields gives them, each under its tool's name. `calls` is null if none is wanted, and
// `render` is then not used.
Json JudgeCalls(std::string_view text, const OrderedJson& calls, std::string_view opening,
                const CallRenderer& render);
// The same of calls that have been read already, as lists with each one's "name" and "arguments".
Json JudgeCalls(const Json& wanted, Json found);

}  // namespace lapidary
