#pragma once

#include <string_view>

#include "util/io/json.h"

// Each gives a list with the "name" and "arguments" of the calls that a reply's text makes in one
// of the syntaxes of util/chat/call_syntax.h. The arguments of a call that is malformed or never
// closed are a string: all of its text.
namespace lapidary {

// kParameterTags writes the string "5" as it does the number. A value is a string if it is no
// literal, or if one of `wanted`, which is such a list, has a string for that tool and parameter.
Json ReadTaggedCalls(std::string_view text, const Json& wanted);

// Also takes a string argument that lacks its escapes, since LFM2.5's template writes none.
Json ReadPythonCalls(std::string_view text);

}  // namespace lapidary
