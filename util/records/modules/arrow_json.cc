#include "util/records/modules/arrow_json.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <arrow/util/utf8.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <utility>

#include <nlohmann/json.hpp>

#include "util/records/raw_record.h"

namespace lapidary {
namespace {

using arrow::Type;
using nlohmann::json;

template <typename ArrayType>
const ArrayType& As(const arrow::Array& array) {
  return static_cast<const ArrayType&>(array);
}

void WriteString(std::string_view text, std::string& out) {
  constexpr std::string_view kHex = "0123456789abcdef";
  const auto needs_escape = [](uint8_t byte) { return byte < ' ' || byte == '"' || byte == '\\'; };
  if (text.size() > kMaxRecordBytes) FailOnLongRecord();
  out += '"';
  while (true) {
    const size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
    out += text.substr(0, plain);
    if (plain == text.size()) break;
    const char byte = text[plain];
    if (byte == '\n') {
      out += "\\n";
    } else if (byte >= ' ') {
      out += {'\\', byte};
    } else {
      out += {'\\', 'u', '0', '0', kHex[byte >> 4], kHex[byte & 15]};
    }
    text.remove_prefix(plain + 1);
  }
  out += '"';
}

template <typename Number>
void WriteNumber(Number number, std::string& out) {
  std::array<char, 32> digits{};
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

// As Python's json module writes it, which the record's parser knows.
template <typename Real>
void WriteReal(Real number, std::string& out) {
  if (std::isnan(number)) {
    out += "NaN";
  } else if (std::isinf(number)) {
    out += number < 0 ? "-Infinity" : "Infinity";
  } else {
    const size_t start = out.size();
    WriteNumber(number, out);
    if (out.find_first_of(".e", start) == std::string::npos) out += ".0";
  }
}

// Some writers store text as bytes. Other bytes stand as an object, which no shape takes for text.
void WriteBytes(std::string_view bytes, std::string& out) {
  arrow::util::InitializeUTF8();
  if (arrow::util::ValidateUTF8(bytes)) {
    WriteString(bytes, out);
  } else {
    out += R"({"bytes":)" + std::to_string(bytes.size()) + '}';
  }
}

// A date, a time or a decimal. Loaders turn "2024-03-01" into a timestamp, whose zeros mean
// nothing.
void WriteOther(const arrow::Array& array, int64_t index, std::string& out) {
  const auto scalar = array.GetScalar(index);
  if (!scalar.ok()) throw std::runtime_error(scalar.status().message());
  std::string text = (*scalar)->ToString();
  const Type::type type = array.type_id();
  if (type == Type::TIMESTAMP || type == Type::TIME32 || type == Type::TIME64) {
    const size_t last = text.find_last_not_of('0');
    if (text[last] == '.') text.resize(last);
    if (text.ends_with(" 00:00:00")) text.resize(text.rfind(' '));
  }
  WriteString(text, out);
}

std::shared_ptr<arrow::DataType> StorageOf(std::shared_ptr<arrow::DataType> type) {
  if (type->id() == Type::EXTENSION)
    return StorageOf(static_cast<const arrow::ExtensionType&>(*type).storage_type());
  if (type->id() == Type::DICTIONARY)
    return StorageOf(static_cast<const arrow::DictionaryType&>(*type).value_type());
  return type;
}

// A list's feature is [item] or {"feature": item}. That may also describe a struct of lists.
json FeatureOf(const arrow::Field& child, bool in_struct, const json& parent) {
  if (parent.is_array() && !parent.empty()) return parent.front();
  const json& inner = MemberOf(parent, "_type").is_string() ? MemberOf(parent, "feature") : parent;
  if (in_struct) return MemberOf(inner, child.name());
  return inner.is_null() ? parent : inner;
}

}  // namespace

const json& MemberOf(const json& object, std::string_view name) {
  static const json none;
  return object.contains(name) ? object[name] : none;
}

void FailOnLongRecord() {
  throw std::runtime_error("a row is longer than the limit of " +
                           std::to_string(kMaxRecordBytes >> 20) + " MiB");
}

FieldWriter::FieldWriter(const arrow::Field& field, const json& feature, bool names_labels) {
  WriteString(field.name(), key_);
  key_ += ':';
  const arrow::DataType& type = *field.type();
  holds_json_ = MemberOf(feature, "_type") == "Json" ||
                (type.id() == Type::EXTENSION &&
                 static_cast<const arrow::ExtensionType&>(type).extension_name() == "arrow.json");
  if (names_labels && MemberOf(feature, "_type") == "ClassLabel") {
    for (const json& name : MemberOf(feature, "names")) label_names_.push_back(name.dump());
  }
  const auto storage = StorageOf(field.type());
  for (const auto& child : storage->fields()) {
    children_.emplace_back(*child, FeatureOf(*child, storage->id() == Type::STRUCT, feature),
                           names_labels);
  }
}

void FieldWriter::WriteMember(const arrow::Array& array, int64_t index, std::string& json) const {
  json += key_;
  Write(array, index, json);
  if (json.size() > kMaxRecordBytes) FailOnLongRecord();
}

template <typename ArrayType>
void FieldWriter::WriteInteger(const arrow::Array& array, int64_t index, std::string& json) const {
  const auto number = As<ArrayType>(array).Value(index);
  if (label_names_.empty()) {
    WriteNumber(number, json);
  } else {  // -1 stands for no label.
    const bool is_named =
        std::cmp_greater_equal(number, 0) && std::cmp_less(number, label_names_.size());
    json += is_named ? label_names_[number] : "null";
  }
}

template <typename ArrayType>
void FieldWriter::WriteList(const arrow::Array& array, int64_t index, std::string& json) const {
  const auto& list = As<ArrayType>(array);
  const bool is_map = array.type_id() == Type::MAP;
  const int64_t first = list.value_offset(index);
  json += is_map ? '{' : '[';
  for (int64_t item = first; item < first + list.value_length(index); ++item) {
    if (item > first) json += ',';
    if (is_map) {
      const auto& entries = As<arrow::StructArray>(*list.values());
      const std::vector<FieldWriter>& writers = children_.front().children_;
      std::string key;
      writers[0].Write(*entries.field(0), item, key);
      json += (key.starts_with('"') ? key : nlohmann::json(key).dump()) + ':';
      writers[1].Write(*entries.field(1), item, json);
    } else {
      children_.front().Write(*list.values(), item, json);
    }
    if (json.size() > kMaxRecordBytes) FailOnLongRecord();
  }
  json += is_map ? '}' : ']';
}

void FieldWriter::WriteStruct(const arrow::Array& array, int64_t index, std::string& json) const {
  json += '{';
  for (int field = 0; field < std::ssize(children_); ++field) {
    if (field > 0) json += ',';
    children_[field].WriteMember(*As<arrow::StructArray>(array).field(field), index, json);
  }
  json += '}';
}

void FieldWriter::WriteText(std::string_view text, std::string& json) const {
  if (holds_json_ && text.size() <= kMaxRecordBytes && nlohmann::json::accept(text)) {
    json += text;
  } else {
    WriteString(text, json);
  }
}

void FieldWriter::Write(const arrow::Array& array, int64_t index, std::string& json) const {
  if (array.IsNull(index)) {
    json += "null";
    return;
  }
  switch (array.type_id()) {
    case Type::STRING:
      WriteText(As<arrow::StringArray>(array).GetView(index), json);
      break;
    case Type::LARGE_STRING:
      WriteText(As<arrow::LargeStringArray>(array).GetView(index), json);
      break;
    case Type::STRING_VIEW:
      WriteText(As<arrow::StringViewArray>(array).GetView(index), json);
      break;
    case Type::BINARY:
      WriteBytes(As<arrow::BinaryArray>(array).GetView(index), json);
      break;
    case Type::LARGE_BINARY:
      WriteBytes(As<arrow::LargeBinaryArray>(array).GetView(index), json);
      break;
    case Type::BINARY_VIEW:
      WriteBytes(As<arrow::BinaryViewArray>(array).GetView(index), json);
      break;
    case Type::FIXED_SIZE_BINARY:
      WriteBytes(As<arrow::FixedSizeBinaryArray>(array).GetView(index), json);
      break;
    case Type::BOOL:
      json += As<arrow::BooleanArray>(array).Value(index) ? "true" : "false";
      break;
    case Type::INT8:
      WriteInteger<arrow::Int8Array>(array, index, json);
      break;
    case Type::INT16:
      WriteInteger<arrow::Int16Array>(array, index, json);
      break;
    case Type::INT32:
      WriteInteger<arrow::Int32Array>(array, index, json);
      break;
    case Type::INT64:
      WriteInteger<arrow::Int64Array>(array, index, json);
      break;
    case Type::UINT8:
      WriteInteger<arrow::UInt8Array>(array, index, json);
      break;
    case Type::UINT16:
      WriteInteger<arrow::UInt16Array>(array, index, json);
      break;
    case Type::UINT32:
      WriteInteger<arrow::UInt32Array>(array, index, json);
      break;
    case Type::UINT64:
      WriteInteger<arrow::UInt64Array>(array, index, json);
      break;
    case Type::FLOAT:
      WriteReal(As<arrow::FloatArray>(array).Value(index), json);
      break;
    case Type::DOUBLE:
      WriteReal(As<arrow::DoubleArray>(array).Value(index), json);
      break;
    case Type::LIST:
    case Type::MAP:
      WriteList<arrow::ListArray>(array, index, json);
      break;
    case Type::LARGE_LIST:
      WriteList<arrow::LargeListArray>(array, index, json);
      break;
    case Type::LIST_VIEW:
      WriteList<arrow::ListViewArray>(array, index, json);
      break;
    case Type::LARGE_LIST_VIEW:
      WriteList<arrow::LargeListViewArray>(array, index, json);
      break;
    case Type::FIXED_SIZE_LIST:
      WriteList<arrow::FixedSizeListArray>(array, index, json);
      break;
    case Type::STRUCT:
      WriteStruct(array, index, json);
      break;
    case Type::EXTENSION:
      Write(*As<arrow::ExtensionArray>(array).storage(), index, json);
      break;
    case Type::HALF_FLOAT: {
      const uint16_t bits = As<arrow::HalfFloatArray>(array).Value(index);
      WriteReal(arrow::util::Float16::FromBits(bits).ToFloat(), json);
      break;
    }
    case Type::DICTIONARY: {
      const auto& coded = As<arrow::DictionaryArray>(array);
      Write(*coded.dictionary(), coded.GetValueIndex(index), json);
      break;
    }
    default:
      WriteOther(array, index, json);
  }
}

}  // namespace lapidary
