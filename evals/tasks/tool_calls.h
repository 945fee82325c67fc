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

// Whether the text makes just these calls. Arguments are compared as values, in any order, and text
// before the calls does not count. `render` gives a reply of nothing but calls in the model's own
// syntax, which serves where that is not JSON.
bool MakesCalls(std::string_view text, const OrderedJson& calls,
                const std::function<std::string(const OrderedJson&)>& render);

}  // namespace lapidary
