#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "util/jinja/value.h"

// What a template can call. A name or an argument that is not implemented throws an Error.
namespace lapidary::jinja {

struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> keywords;

  // The argument that each of these parameters gets, if any.
  std::vector<std::optional<Value>> Match(const std::vector<std::string_view>& names) const;

  struct Parameter {
    std::string_view name;
    std::optional<Value> otherwise;  // Without one, the argument is required.
  };
  std::vector<Value> Bind(std::initializer_list<Parameter> parameters) const;
};

bool IsGlobalFunction(std::string_view name);
Value CallGlobalFunction(std::string_view name, const Arguments& arguments);
Value CallMethod(std::string_view name, const Value& object, const Arguments& arguments);
Value ApplyFilter(std::string_view name, const Value& value, const Arguments& arguments);
bool ApplyTest(std::string_view name, const Value& value, const Arguments& arguments);

}  // namespace lapidary::jinja
