#include "util/io/gguf.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <type_traits>
#include <utility>

#include "util/integer.h"

// The format, all little-endian: "GGUF", the version, the counts of tensors and of values; each
// value's key, type and content; each tensor's name, sizes (innermost first), type and offset; and
// the tensors' bytes, each padded to the alignment. Strings and arrays start with a 64-bit length.
namespace lapidary {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint32_t kVersion = 3;
constexpr uint32_t kAlignment = 32;
constexpr uint64_t kMaxSize = 1 << 24;  // Of a dimension. Keeps byte counts far inside 64 bits.

enum ValueType : uint8_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kDouble
};

using TensorType = std::pair<DType, uint32_t>;
constexpr auto kTensorTypes = std::to_array<TensorType>({{DType::kF32, 0},
                                                         {DType::kF16, 1},
                                                         {DType::kQ4_0, 2},
                                                         {DType::kQ4_1, 3},
                                                         {DType::kQ5_0, 6},
                                                         {DType::kQ5_1, 7},
                                                         {DType::kQ8_0, 8},
                                                         {DType::kQ4_K, 12},
                                                         {DType::kQ5_K, 13},
                                                         {DType::kQ6_K, 14},
                                                         {DType::kBF16, 30}});

std::string NameOfOtherType(uint32_t code) {
  if (code == 10 || code == 11) return Format("Q{}_K", code - 8);
  return (code >= 16 && code <= 23) || code == 29 ? "IQ" : Format("{}", code);
}

template <typename T>
constexpr uint32_t TypeOf() {
  if (std::is_same_v<T, uint32_t>) return kUint32;
  if (std::is_same_v<T, int32_t>) return kInt32;
  if (std::is_same_v<T, float>) return kFloat;
  if (std::is_same_v<T, bool>) return kBool;
  return std::is_same_v<T, std::string> ? kString : kArray;
}

template <typename T>
void Append(std::string& header, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    header.append(reinterpret_cast<const char*>(&value), sizeof(T));
  } else if constexpr (TypeOf<T>() == kString) {
    Append<uint64_t>(header, value.size());
    header += value;
  } else {
    Append(header, TypeOf<typename T::value_type>());
    Append<uint64_t>(header, value.size());
    for (const auto& element : value) Append<typename T::value_type>(header, element);
  }
}

// Reads a header from its start to its end. A claimed length allocates nothing.
class Cursor {
 public:
  Cursor(std::string_view text, std::string_view source) : rest_(text), source_(source) {}

  size_t remaining() const { return rest_.size(); }

  std::string_view Take(uint64_t bytes) {
    Require(bytes <= rest_.size(), "{} is cut short inside its header", source_);
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }

  template <typename T>
  T Read() {
    if constexpr (std::is_same_v<T, std::string>) {
      return std::string(Take(Read<uint64_t>()));
    } else if constexpr (std::is_same_v<T, bool>) {
      return Read<uint8_t>() != 0;
    } else {
      T value{};
      Take(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
      return value;
    }
  }

  GgufValue ReadValue(std::string_view key) {
    const auto type = Read<uint32_t>();
    if (IsInteger(type)) return static_cast<uint32_t>(ReadInteger(type));
    if (type == kFloat) return Read<float>();
    if (type == kDouble) return static_cast<float>(Read<double>());
    if (type == kBool) return Read<bool>();
    if (type == kString) return Read<std::string>();
    if (type == kArray) {
      const auto element_type = Read<uint32_t>();
      if (IsInteger(element_type))
        return ReadArray([&] { return static_cast<int32_t>(ReadInteger(element_type)); });
      if (element_type == kBool) return ReadArray([&] { return Read<bool>(); });
      if (element_type == kFloat) return ReadArray([&] { return Read<float>(); });
      if (element_type == kString) return ReadArray([&] { return Read<std::string>(); });
    }
    Fail("{}: {} has a type of value that cannot be read", source_, key);
  }

  // A tensor's sizes and type, without data.
  Matrix ReadShape(std::string_view name) {
    const auto dimensions = Read<uint32_t>();
    Require(dimensions >= 1 && dimensions <= 4, "{}: tensor {} has {} dimensions, not 1 to 4",
            source_, name, dimensions);
    const auto cols = Read<uint64_t>();
    uint64_t rows = 1;
    for (uint32_t axis = 1; axis < dimensions; ++axis)
      rows = std::min(rows * std::min(Read<uint64_t>(), kMaxSize + 1), kMaxSize + 1);
    Require(std::max(rows, cols) <= kMaxSize, "{}: tensor {} has a size above {}", source_, name,
            kMaxSize);
    const auto code = Read<uint32_t>();
    const auto* const type = std::ranges::find(kTensorTypes, code, &TensorType::second);
    Require(type != kTensorTypes.end(),
            "{}: tensor {} has type {}, which cannot be read: use a file of the model in Q4_K_M, "
            "or another of the Q4, Q5, Q6 and Q8 types",
            source_, name, NameOfOtherType(code));
    Require(cols % ElementsTogether(type->first) == 0,
            "{}: the rows of tensor {} are not whole blocks", source_, name);
    return Matrix::Dense(nullptr, type->first, static_cast<int64_t>(rows),
                         static_cast<int64_t>(cols));
  }

 private:
  static bool IsInteger(uint32_t type) {
    return type <= kInt32 || type == kUint64 || type == kInt64;
  }

  // No key that is read needs more than 32 bits, so larger numbers stop there.
  int64_t ReadInteger(uint32_t type) {
    if (type == kUint8) return Read<uint8_t>();
    if (type == kInt8) return Read<int8_t>();
    if (type == kUint16) return Read<uint16_t>();
    if (type == kInt16) return Read<int16_t>();
    if (type == kUint32) return Read<uint32_t>();
    if (type == kInt32) return Read<int32_t>();
    return std::clamp<int64_t>(Read<int64_t>(), INT32_MIN, UINT32_MAX);
  }

  template <typename ReadOne>
  std::vector<std::invoke_result_t<ReadOne>> ReadArray(const ReadOne& read_one) {
    std::vector<std::invoke_result_t<ReadOne>> values;
    for (auto left = Read<uint64_t>(); left > 0; --left) values.push_back(read_one());
    return values;
  }

  std::string_view rest_;
  std::string_view source_;
};

int64_t TensorBytes(const TensorDescription& tensor) {
  const std::vector<int64_t>& shape = tensor.shape;
  return BytesOf(tensor.dtype, shape.back()) * (shape.size() == 2 ? shape.front() : 1);
}

std::string MakeHeader(const GgufMetadata& metadata, std::span<const TensorDescription> tensors) {
  std::string header(kMagic);
  Append(header, kVersion);
  Append<uint64_t>(header, tensors.size());
  Append<uint64_t>(header, metadata.size());
  for (const auto& [key, value] : metadata) {
    Append(header, key);
    std::visit(
        [&]<typename T>(const T& content) {
          Append(header, TypeOf<T>());
          Append(header, content);
        },
        value);
  }
  int64_t offset = 0;
  for (const TensorDescription& tensor : tensors) {
    const auto* const type = std::ranges::find(kTensorTypes, tensor.dtype, &TensorType::first);
    Require(type != kTensorTypes.end(), "GGUF has no type {}", Name(tensor.dtype));
    Append(header, tensor.name);
    Append<uint32_t>(header, tensor.shape.size());
    for (size_t axis = tensor.shape.size(); axis-- > 0;) Append(header, tensor.shape[axis]);
    Append(header, type->second);
    Append(header, offset);
    offset += RoundUp(TensorBytes(tensor), kAlignment);
  }
  return header;
}

}  // namespace

bool IsGgufFile(const std::filesystem::path& path) {
  std::error_code unknown;
  return std::filesystem::is_regular_file(path, unknown) &&
         MappedFile(path).text().starts_with(kMagic);
}

GgufFile::GgufFile(const std::filesystem::path& path) : TensorFile(path), source_(path.string()) {
  const std::string_view text = file_.text();
  Require(text.starts_with(kMagic), "{} is not a GGUF file", source_);
  Cursor cursor(text.substr(kMagic.size()), source_);
  const auto version = cursor.Read<uint32_t>();
  // Version 3 only added big-endian files.
  Require(version == 2 || version == kVersion, "{} has version {} of GGUF, not 2 or 3", source_,
          version);
  auto tensors_left = cursor.Read<uint64_t>();
  for (auto left = cursor.Read<uint64_t>(); left > 0; --left) {
    const auto key = cursor.Read<std::string>();
    Require(metadata_.emplace(key, cursor.ReadValue(key)).second, "{} has {} twice", source_, key);
  }
  Require(Get<uint32_t>("general.alignment", kAlignment) == kAlignment,
          "{}: general.alignment must be {}", source_, kAlignment);

  std::vector<std::pair<Matrix*, int64_t>> offsets;
  int64_t data_bytes = 0;
  for (; tensors_left > 0; --tensors_left) {
    const auto name = cursor.Read<std::string>();
    const auto [tensor, is_new] = tensors_.emplace(name, cursor.ReadShape(name));
    Require(is_new, "{} has tensor {} twice", source_, name);
    Require(cursor.Read<int64_t>() == data_bytes,
            "{}: tensor {} does not start where the one before it ends", source_, name);
    offsets.emplace_back(&tensor->second, data_bytes);
    data_bytes += RoundUp(tensor->second.bytes(), kAlignment);
    if (data_bytes > std::ssize(text)) break;
  }
  const int64_t start = RoundUp(static_cast<int64_t>(text.size() - cursor.remaining()), kAlignment);
  Require(start + data_bytes <= std::ssize(text),
          "{} is cut short inside its tensors: fetch or copy it again", source_);
  for (const auto& [matrix, offset] : offsets) {
    matrix->data = const_cast<std::byte*>(file_.bytes().data() + start + offset);
  }
}

void WriteGguf(const std::filesystem::path& path, const GgufMetadata& metadata,
               std::span<const TensorDescription> tensors,
               const std::function<void(size_t, const RowSink&)>& produce) {
  const std::string header = MakeHeader(metadata, tensors);
  AtomicFile file(path);
  const auto pad_after = [&](int64_t bytes) {
    file.Write(std::string(RoundUp(bytes, kAlignment) - bytes, '\0'));
  };
  file.Write(header);
  pad_after(std::ssize(header));
  for (size_t index = 0; index < tensors.size(); ++index) {
    const TensorDescription& tensor = tensors[index];
    int64_t bytes = 0;
    produce(index, [&](const Matrix& band) {
      Require(band.dtype == tensor.dtype && band.cols == tensor.shape.back() && band.dense(),
              "tensor {} was given rows of another type or width", tensor.name);
      file.Write(std::span<const std::byte>(band.Address(0, 0), band.bytes()));
      bytes += band.bytes();
    });
    Require(bytes == TensorBytes(tensor), "tensor {} was given {} of its {} bytes", tensor.name,
            bytes, TensorBytes(tensor));
    pad_after(bytes);
  }
  file.Commit();
}

}  // namespace lapidary
