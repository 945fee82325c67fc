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

enum ValueType : uint8_t { kUint32 = 4, kInt32, kFloat, kBool, kString, kArray };

using TensorType = std::pair<DType, uint32_t>;
constexpr auto kTensorTypes = std::to_array<TensorType>(
    {{DType::kF32, 0}, {DType::kF16, 1}, {DType::kQ4_0, 2}, {DType::kQ8_0, 8}, {DType::kBF16, 30}});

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
    if (type == kUint32) return Read<uint32_t>();
    if (type == kFloat) return Read<float>();
    if (type == kBool) return Read<bool>();
    if (type == kString) return Read<std::string>();
    if (type == kArray) {
      const auto element_type = Read<uint32_t>();
      if (element_type == kBool) return ReadArray<bool>();
      if (element_type == kInt32) return ReadArray<int32_t>();
      if (element_type == kFloat) return ReadArray<float>();
      if (element_type == kString) return ReadArray<std::string>();
    }
    Fail("{}: {} has a type of value that cannot be read", source_, key);
  }

  // A tensor's sizes and type, without data.
  Matrix ReadShape(std::string_view name) {
    const auto dimensions = Read<uint32_t>();
    Require(dimensions == 1 || dimensions == 2, "{}: tensor {} has {} dimensions, not 1 or 2",
            source_, name, dimensions);
    const auto cols = Read<uint64_t>();
    const uint64_t rows = dimensions == 2 ? Read<uint64_t>() : 1;
    Require(std::max(rows, cols) <= kMaxSize, "{}: tensor {} has a size above {}", source_, name,
            kMaxSize);
    const auto code = Read<uint32_t>();
    const auto* const type = std::ranges::find(kTensorTypes, code, &TensorType::second);
    Require(type != kTensorTypes.end(),
            "{}: tensor {} has type {}, but only F32, F16, BF16, Q8_0 and Q4_0 can be read",
            source_, name, code);
    Require(!IsBlock(type->first) || cols % kBlockElements == 0,
            "{}: the rows of tensor {} are not whole blocks", source_, name);
    return Matrix::Dense(nullptr, type->first, static_cast<int64_t>(rows),
                         static_cast<int64_t>(cols));
  }

 private:
  template <typename T>
  std::vector<T> ReadArray() {
    std::vector<T> values;
    for (auto left = Read<uint64_t>(); left > 0; --left) values.push_back(Read<T>());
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

GgufFile::GgufFile(const std::filesystem::path& path) : source_(path.string()), file_(path) {
  const std::string_view text = file_.text();
  Require(text.starts_with(kMagic), "{} is not a GGUF file", source_);
  Cursor cursor(text.substr(kMagic.size()), source_);
  const auto version = cursor.Read<uint32_t>();
  Require(version == kVersion, "{} has version {} of GGUF, not {}", source_, version, kVersion);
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
  Require(start + data_bytes <= std::ssize(text), "{} is cut short inside its tensors", source_);
  for (const auto& [matrix, offset] : offsets) {
    matrix->data = const_cast<std::byte*>(file_.bytes().data() + start + offset);
  }
}

void GgufFile::Release() const { file_.Release(file_.bytes()); }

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
