#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "util/io/json.h"

namespace lapidary {

// A JSON object whose faults are reported with their file and key. An absent key reads as null.
class Settings {
 public:
  Settings(Json values, std::string source);
  static Settings Read(const std::filesystem::path& path);

  const Json& values() const { return values_; }
  const std::string& source() const { return source_; }

  const Json& Get(std::string_view key) const;
  bool Has(std::string_view key) const { return !Get(key).is_null(); }

  // Throws "SOURCE: KEY is VALUE, but must be EXPECTED" unless the condition holds.
  void Expect(bool condition, std::string_view key, std::string_view expected) const;
  // For a setting of which one value is implemented. Null passes too.
  void ExpectOnly(std::string_view key, const Json& value) const;

  Settings Object(std::string_view key) const;   // Empty if null.
  std::string Text(std::string_view key) const;  // Empty if null.
  bool Flag(std::string_view key) const;         // False if null.
  double Number(std::string_view key) const;
  double NumberOr(std::string_view key, double absent) const;
  int32_t Integer(std::string_view key) const;
  int32_t IntegerOr(std::string_view key, int32_t absent) const;
  // From a list, one number or null, without the negative numbers that files use for "none".
  std::vector<int32_t> TokenIds(std::string_view key) const;

 private:
  int32_t ToInteger(const Json& value, std::string_view key) const;

  Json values_;
  std::string source_;
};

// Python tells 16 from 16.0, and some of its config classes insist on the first.
Json IntegerIfWhole(double number);

}  // namespace lapidary
