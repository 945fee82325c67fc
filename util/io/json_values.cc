#include "util/io/json_values.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "util/error.h"
#include "util/utf8.h"

namespace lapidary {

std::string NormalName(std::string_view name) {
  constexpr std::array<int32_t, 9> kGaps = {' ', '\t', '\n', '\r', '_', '-', 0xA0, 0x200B, 0xFEFF};
  if (std::ranges::all_of(name, [](char byte) { return byte >= 'a' && byte <= 'z'; })) {
    return std::string(name);
  }
  std::string normal;
  bool after_gap = false;
  while (!name.empty()) {
    const Character character = FirstCharacter(name);
    const bool is_gap = std::ranges::count(kGaps, character.code_point) > 0;
    if (!is_gap) {
      if (after_gap && !normal.empty()) normal += '_';
      for (const char byte : name.substr(0, character.bytes)) {
        normal += static_cast<char>(std::tolower(static_cast<uint8_t>(byte)));
      }
    }
    after_gap = is_gap;
    name.remove_prefix(character.bytes);
  }
  return normal;
}

OrderedJson Take(OrderedJson& object, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    for (auto& [key, value] : object.get_ref<OrderedJson::object_t&>()) {
      if (value.is_null() || key.size() < name.size()) continue;
      if (key == name || NormalName(key) == name) return std::exchange(value, nullptr);
    }
  }
  return nullptr;
}

const OrderedJson& MemberOf(const OrderedJson& object, std::string_view key) {
  static const OrderedJson absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

bool IsNothing(const OrderedJson& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

bool IsPadding(const OrderedJson& value) {
  return value.is_null() ||
         (value.is_object() && !value.empty() && std::ranges::all_of(value, IsPadding));
}

void EraseNulls(OrderedJson& object) {
  if (!object.is_object() || std::count(object.begin(), object.end(), nullptr) == 0) return;
  OrderedJson kept = OrderedJson::object();
  kept.get_ref<OrderedJson::object_t&>().reserve(object.size());
  for (auto& [key, value] : object.get_ref<OrderedJson::object_t&>()) {
    if (!value.is_null()) kept.emplace(key, std::move(value));
  }
  object = std::move(kept);
}

void EraseNullsWithin(OrderedJson& value) {
  if (!value.is_structured()) return;
  EraseNulls(value);
  for (OrderedJson& item : value) EraseNullsWithin(item);
}

OrderedJson AsRows(OrderedJson value) {
  if (!value.is_object() || value.empty()) return value;
  std::optional<size_t> count;
  for (const OrderedJson& column : value) {
    if (column.is_null()) continue;
    if (!column.is_array() || column.size() != count.value_or(column.size())) return value;
    count = column.size();
  }
  OrderedJson rows(count.value_or(0), OrderedJson::object());
  for (auto& [key, column] : value.get_ref<OrderedJson::object_t&>()) {
    for (size_t row = 0; row < column.size(); ++row) rows[row][key] = std::move(column[row]);
  }
  return rows;
}

std::optional<bool> ReadTruth(const OrderedJson& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (!value.is_string()) return std::nullopt;
  const std::string word = NormalName(value.get_ref<const std::string&>());
  if (word != "true" && word != "false") return std::nullopt;
  return word == "true";
}

OrderedJson ParseIfStructured(const OrderedJson& value) {
  if (!value.is_string()) return nullptr;
  const std::string_view text = Trimmed(value.get_ref<const std::string&>());
  if (!(text.starts_with('[') && text.ends_with(']')) &&
      !(text.starts_with('{') && text.ends_with('}'))) {
    return nullptr;
  }
  try {
    return ParseOrderedJson(text, "");
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace lapidary
