#pragma once

#include <string_view>

#include "util/jinja/value.h"

namespace lapidary::jinja {

// One of + - * / // % ~
Value Calculate(std::string_view symbol, const Value& left, const Value& right);

// One of == != < <= > >= in, "not in".
bool Compare(std::string_view symbol, const Value& left, const Value& right);

// object.name and object[key]. They differ where a dict has a key named like one of its methods.
Value GetAttribute(const Value& object, const Value& name);
Value GetItem(const Value& object, const Value& key);

// object[start:stop:step], with none for what is left out.
Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace lapidary::jinja
