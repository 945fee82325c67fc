#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "util/io/json.h"

// Compares JSON that a model wrote with a record's, as values: the spacing, the order of the keys
// and the spelling of a number do not matter.
namespace lapidary {

// Nothing unless the whole text is JSON.
std::optional<Json> TryToParseJson(std::string_view text);
// The same, but only an object or a list counts, and it may be in a Markdown code block.
std::optional<Json> ParseJsonAnswer(std::string_view text);

// A field is a value that holds no object, and has a path such as "items[0].price". This adds those
// of `wanted` to the prediction's "fields", each with whether `given` has the same. The paths that
// `given` lacks go to its "missing_fields", and those that only `given` has to its "extra_fields".
// `given` may be null. All paths start with `root`.
void CompareFields(const Json& wanted, const Json* given, const std::string& root,
                   Json& prediction);

// A path without its positions in lists, such as "items.price".
std::string FieldName(std::string_view path);

// The "correct", "valid" and compared fields of a reply. Nothing if the answer is not
// JSON.
std::optional<Json> JudgeJson(std::string_view answer, std::string_view reply);

}  // namespace lapidary
