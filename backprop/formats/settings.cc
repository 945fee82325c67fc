#include "backprop/formats/settings.h"

#include <cmath>
#include <limits>
#include <utility>

#include "util/error.h"

namespace lapidary {
namespace {

bool IsSmallInteger(double number) {
  return number == std::trunc(number) && std::abs(number) <= std::numeric_limits<int32_t>::max();
}

}  // namespace

Settings::Settings(Json values, std::string source)
    : values_(std::move(values)), source_(std::move(source)) {
  Require(values_.is_object(), "{} must be a JSON object", source_);
}

Settings Settings::Read(const std::filesystem::path& path) {
  return {ReadJsonFile(path), path.string()};
}

const Json& Settings::Get(std::string_view key) const {
  static const Json null;
  const auto found = values_.find(key);
  return found == values_.end() ? null : *found;
}

void Settings::Expect(bool condition, std::string_view key, std::string_view expected) const {
  if (condition) return;
  Fail("{}: {} is {}, but must be {}", source_, key, Excerpt(Get(key)), expected);
}

void Settings::ExpectOnly(std::string_view key, const Json& value) const {
  Expect(!Has(key) || Get(key) == value, key, value.dump() + ": nothing else is implemented");
}

Settings Settings::Object(std::string_view key) const {
  return {Has(key) ? Get(key) : Json::object(), Format("{}: {}", source_, key)};
}

std::string Settings::Text(std::string_view key) const {
  if (!Has(key)) return "";
  Expect(Get(key).is_string(), key, "a string");
  return Get(key).get<std::string>();
}

bool Settings::Flag(std::string_view key) const {
  if (!Has(key)) return false;
  Expect(Get(key).is_boolean(), key, "true or false");
  return Get(key).get<bool>();
}

double Settings::Number(std::string_view key) const {
  Expect(Get(key).is_number(), key, "a number");
  return Get(key).get<double>();
}

double Settings::NumberOr(std::string_view key, double absent) const {
  return Has(key) ? Number(key) : absent;
}

int32_t Settings::Integer(std::string_view key) const { return ToInteger(Get(key), key); }

int32_t Settings::IntegerOr(std::string_view key, int32_t absent) const {
  return Has(key) ? Integer(key) : absent;
}

std::vector<int32_t> Settings::TokenIds(std::string_view key) const {
  std::vector<int32_t> ids;
  for (const Json& value : Get(key)) {
    if (const int32_t id = ToInteger(value, key); id >= 0) ids.push_back(id);
  }
  return ids;
}

int32_t Settings::ToInteger(const Json& value, std::string_view key) const {
  Expect(value.is_number() && IsSmallInteger(value.get<double>()), key,
         "a whole number below 2^31");
  return static_cast<int32_t>(value.get<double>());
}

Json IntegerIfWhole(double number) {
  return IsSmallInteger(number) ? Json(static_cast<int32_t>(number)) : Json(number);
}

}  // namespace lapidary
