#pragma once

#include <string>

#include "util/io/json.h"

namespace lapidary {

// As Python's json.dumps and a template's `tojson` write it, with a space after "," and ":".
std::string SpacedJson(const OrderedJson& value);

}  // namespace lapidary
