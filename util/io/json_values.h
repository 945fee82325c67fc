#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "util/io/json.h"

// Small readers of a data file's values, which may come from JSON, a table's cells or Arrow's
// structs.
namespace lapidary {

// A key or a column's name in lower case, with one "_" between words and nothing around them.
std::string NormalName(std::string_view name);

// Null if there is no such key, or no object.
const OrderedJson& MemberOf(const OrderedJson& object, std::string_view key);

// Moves out the value of the first of `names` that is not null, and leaves null in its place.
OrderedJson Take(OrderedJson& object, std::initializer_list<std::string_view> names);

// Null, or a string, list or object with nothing in it.
bool IsNothing(const OrderedJson& value);
// Null, or an object of nothing but such values: what Arrow gives a row that lacks a struct.
bool IsPadding(const OrderedJson& value);
// From an object, but not from those within it.
void EraseNulls(OrderedJson& object);
void EraseNullsWithin(OrderedJson& value);

// Old versions of `datasets` store a list of objects as one object of lists, which this undoes.
// Any other value is returned as it is.
OrderedJson AsRows(OrderedJson value);

// A boolean, or its name in any case, as a table has it.
std::optional<bool> ReadTruth(const OrderedJson& value);

// The list or object that a string spells, or else null.
OrderedJson ParseIfStructured(const OrderedJson& value);

}  // namespace lapidary
