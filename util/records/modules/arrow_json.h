#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace lapidary {

// Writes the values of one Arrow field as JSON, as `datasets` would give them to Python.
class FieldWriter {
 public:
  // `feature` is what `datasets` recorded of the field, or null.
  FieldWriter(const arrow::Field& field, const nlohmann::json& feature, bool names_labels);

  // Appends "name":value. Throws once `json` is longer than a record may be.
  void WriteMember(const arrow::Array& array, int64_t index, std::string& json) const;

 private:
  void Write(const arrow::Array& array, int64_t index, std::string& json) const;
  template <typename ArrayType>
  void WriteInteger(const arrow::Array& array, int64_t index, std::string& json) const;
  template <typename ArrayType>
  void WriteList(const arrow::Array& array, int64_t index, std::string& json) const;
  void WriteStruct(const arrow::Array& array, int64_t index, std::string& json) const;
  void WriteText(std::string_view text, std::string& json) const;

  std::string key_;
  bool holds_json_ = false;  // Its strings are JSON already.
  std::vector<std::string> label_names_;
  std::vector<FieldWriter> children_;
};

// The member of that name, or null.
const nlohmann::json& MemberOf(const nlohmann::json& object, std::string_view name);

[[noreturn]] void FailOnLongRecord();

}  // namespace lapidary
