#pragma once

#include <string_view>

#include "util/io/json.h"

// Reads tools and their calls, each as {"type": "function", "function": {...}}.
//
// Arrow gives every struct the keys of all rows, with null for those that it lacked. Such nulls are
// removed, and those that mean something are kept.
namespace lapidary {

// Null for none.
OrderedJson ReadTools(OrderedJson list, std::string_view source);

// One call or a list of them, perhaps in a string. A null argument stays if `tools` declares it.
// Where they say nothing of it, it stays unless the record `is_padded` elsewhere.
OrderedJson ReadCalls(OrderedJson written, const OrderedJson& tools, bool is_padded,
                      std::string_view source);

}  // namespace lapidary
