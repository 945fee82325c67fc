#include "util/io/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>

#include "util/error.h"
#include "util/host_memory.h"
#include "util/integer.h"
#include "util/io/json.h"

// The format: the header's length as a little-endian uint64, the header as a JSON object, and the
// tensors' bytes with no gaps. Offsets count from the end of the header.
namespace lapidary {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr int64_t kMaxElements = int64_t{1} << 48;  // Keeps byte counts far inside 64 bits.

using DTypeName = std::pair<DType, std::string_view>;
constexpr std::array<DTypeName, 5> kDTypeNames = {{{DType::kF64, "F64"},
                                                   {DType::kF32, "F32"},
                                                   {DType::kF16, "F16"},
                                                   {DType::kBF16, "BF16"},
                                                   {DType::kI32, "I32"}}};

// The matrix, without data, that a tensor of this shape is viewed as.
Matrix Flatten(DType dtype, std::span<const int64_t> shape) {
  int64_t rows = 1;
  int64_t cols = 1;
  for (const int64_t size : shape) rows *= std::exchange(cols, size);
  return Matrix::Dense(nullptr, dtype, rows, cols);
}

// The format's other types, each between spaces. Checkpoints hold them in parts that are not used.
constexpr std::string_view kOtherDTypes =
    " BOOL U8 I8 U16 I16 U32 U64 I64 C64 F4 F6_E2M3 F6_E3M2 F8_E4M3 F8_E5M2 F8_E8M0 F8_E4M3FNUZ "
    "F8_E5M2FNUZ ";

[[noreturn]] void FailOnDType(const std::string& tensor, const Json& name) {
  Fail("{} has dtype {}, but only F64, F32, F16, BF16 and I32 can be read", tensor, Excerpt(name));
}

// Nothing for one of the other types. `tensor` names the file and the tensor, here and below.
std::optional<DType> ReadDType(const Json& entry, const std::string& tensor) {
  const Json name = entry.value("dtype", Json());
  if (!name.is_string()) FailOnDType(tensor, name);
  for (const auto& [dtype, known] : kDTypeNames) {
    if (name.get<std::string_view>() == known) return dtype;
  }
  if (kOtherDTypes.find(' ' + name.get<std::string>() + ' ') == std::string_view::npos)
    FailOnDType(tensor, name);
  return std::nullopt;
}

std::vector<int64_t> ReadSizes(const Json& entry, const char* key, const std::string& tensor) {
  const Json sizes = entry.value(key, Json());
  const auto is_size = [](const Json& size) {
    return size.is_number_unsigned() && std::in_range<int64_t>(size.get<uint64_t>());
  };
  Require(sizes.is_array() && std::ranges::all_of(sizes, is_size),
          "{} has {} {}, which is not a list of sizes", tensor, key, Excerpt(sizes));
  return sizes.get<std::vector<int64_t>>();
}

struct StoredTensor {
  std::optional<Matrix> matrix;  // Unless its type cannot be read.
  std::span<const std::byte> bytes;
  std::vector<int64_t> shape;
};

StoredTensor ReadTensor(const Json& entry, std::span<const std::byte> data,
                        const std::string& tensor) {
  Require(entry.is_object(), "{} is not described by an object", tensor);
  const std::vector<int64_t> shape = ReadSizes(entry, "shape", tensor);
  int64_t room = kMaxElements;
  for (const int64_t size : shape) room /= std::max<int64_t>(size, 1);
  Require(room > 0, "{} has a shape of more than {} elements", tensor, kMaxElements);
  const std::optional<DType> dtype = ReadDType(entry, tensor);
  Matrix matrix = Flatten(dtype.value_or(DType::kI32), shape);

  const std::vector<int64_t> offsets = ReadSizes(entry, "data_offsets", tensor);
  Require(offsets.size() == 2 &&
              (dtype ? offsets[1] - offsets[0] == matrix.bytes() : offsets[0] <= offsets[1]),
          "{} has data_offsets that do not span the {} bytes of its shape", tensor, matrix.bytes());
  Require(offsets[1] <= std::ssize(data),
          "{} ends {} bytes past the end of the file, which is cut short: fetch or save it again",
          tensor, offsets[1] - std::ssize(data));
  matrix.data = const_cast<std::byte*>(data.data() + offsets[0]);
  return {.matrix = dtype ? std::optional(matrix) : std::nullopt,
          .bytes = data.subspan(offsets[0], offsets[1] - offsets[0]),
          .shape = shape};
}

TensorMetadata ReadMetadata(const Json& entry, const std::string& source) {
  if (entry.is_null()) return {};
  const auto is_string = [](const Json& value) { return value.is_string(); };
  Require(entry.is_object() && std::ranges::all_of(entry, is_string),
          "{}: {} must map names to strings", source, kMetadataKey);
  return entry.get<TensorMetadata>();
}

using Extents = std::vector<std::pair<const std::byte*, size_t>>;

bool CoverExactly(Extents extents, std::span<const std::byte> data) {
  std::ranges::sort(extents);
  const std::byte* next = data.data();
  for (const auto& [start, bytes] : extents) {
    if (start != next) return false;
    next += bytes;
  }
  return next == data.data() + data.size();
}

Matrix FirstBand(Matrix whole, int64_t band_bytes) {
  const int64_t row_bytes = std::max<int64_t>(1, BytesOf(whole.dtype, whole.cols));
  whole.rows = std::min(whole.rows, std::max<int64_t>(1, band_bytes / row_bytes));
  return whole;
}

std::unique_ptr<AtomicFile> StageInBands(
    const std::filesystem::path& path, std::span<const TensorDescription> tensors,
    const TensorMetadata& metadata, int64_t band_bytes,
    const std::function<void(size_t, int64_t, const Matrix&)>& fill) {
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-SizeOf(tensors[i].dtype), i); });

  Json header = {{kMetadataKey, metadata}};
  int64_t offset = 0;
  int64_t largest = 0;
  for (const size_t i : order) {
    const auto& [name, dtype, shape] = tensors[i];
    Require(!header.contains(name), "cannot write {}: the name {} is taken", path.string(), name);
    const int64_t end = offset + Flatten(dtype, shape).bytes();
    header[name] = {{"dtype", std::ranges::find(kDTypeNames, dtype, &DTypeName::first)->second},
                    {"shape", shape},
                    {"data_offsets", {offset, end}}};
    largest = std::max(largest, FirstBand(Flatten(dtype, shape), band_bytes).bytes());
    offset = end;
  }
  std::string text = header.dump();
  const uint64_t header_bytes = RoundUp(std::ssize(text), SizeOf(DType::kF64));
  Require(header_bytes <= SafetensorsFile::kMaxHeaderBytes,
          "cannot write {}: its header has {} bytes, but the limit is {}", path.string(),
          header_bytes, SafetensorsFile::kMaxHeaderBytes);
  text.resize(header_bytes, ' ');

  auto file = std::make_unique<AtomicFile>(path);
  file->Write(std::as_bytes(std::span(&header_bytes, 1)));
  file->Write(text);
  const Buffer buffer = AllocateHostMemory(largest);  // Once, since fresh pages are slow.
  for (const size_t i : order) {
    const Matrix whole = Flatten(tensors[i].dtype, tensors[i].shape);
    Matrix band = FirstBand(whole, band_bytes);
    band.data = buffer.get();
    for (int64_t first = 0; first < whole.rows; first += band.rows) {
      band.rows = std::min(band.rows, whole.rows - first);
      fill(i, first, band);
      file->Write(std::span<const std::byte>(buffer.get(), band.bytes()));
    }
  }
  return file;
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : TensorFile(path) {
  const std::string source = path.string();
  const std::string_view text = file_.text();
  Require(!text.starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer, not the file itself: run git lfs pull", source);
  uint64_t header_bytes = 0;
  constexpr size_t kLengthBytes = sizeof(header_bytes);
  Require(text.size() > kLengthBytes && text[kLengthBytes] == '{', "{} is not a safetensors file",
          source);
  std::memcpy(&header_bytes, text.data(), kLengthBytes);
  Require(header_bytes <= kMaxHeaderBytes, "{} claims a header of {} bytes, but the limit is {}",
          source, header_bytes, kMaxHeaderBytes);
  Require(header_bytes <= text.size() - kLengthBytes,
          "{} is cut short inside its header: fetch or save it again", source);

  const Json header = ParseJson(text.substr(kLengthBytes, header_bytes), "the header of " + source);
  const std::span<const std::byte> data = file_.bytes().subspan(kLengthBytes + header_bytes);
  Extents extents;
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadataKey) {
      metadata_ = ReadMetadata(entry, source);
      continue;
    }
    const auto [matrix, bytes, shape] =
        ReadTensor(entry, data, Format("{}: tensor {}", source, Excerpt(name)));
    tensors_[name] = matrix.value_or(Matrix::Dense(nullptr, DType::kI32, 0, 0));
    shapes_[name] = shape;
    if (!matrix) unreadable_types_[name] = entry.at("dtype");
    extents.emplace_back(bytes.data(), bytes.size());
  }
  Require(CoverExactly(std::move(extents), data),
          "{} is damaged: its tensors overlap, or leave bytes that belong to none", source);
}

void SafetensorsFile::RequireReadable(const std::string& name) const {
  const auto found = unreadable_types_.find(name);
  if (found != unreadable_types_.end())
    FailOnDType(Format("{}: tensor {}", path_.string(), Excerpt(name)), found->second);
}

Matrix SafetensorsFile::Get(const std::string& name, int64_t rows, int64_t cols) const {
  RequireReadable(name);
  const auto found = tensors_.find(name);
  Require(found != tensors_.end(), "{} has no tensor {}", path_.string(), name);
  const Matrix& matrix = found->second;
  Require(matrix.rows == rows && matrix.cols == cols, "{}: tensor {} is [{}, {}], not [{}, {}]",
          path_.string(), name, matrix.rows, matrix.cols, rows, cols);
  return matrix;
}

void WriteSafetensors(const std::filesystem::path& path, std::span<const TensorDescription> tensors,
                      const TensorMetadata& metadata,
                      const std::function<void(size_t, const Matrix&)>& fill) {
  StageSafetensors(path, tensors, metadata, fill)->Commit();
}

void WriteSafetensorsInBands(const std::filesystem::path& path,
                             std::span<const TensorDescription> tensors,
                             const TensorMetadata& metadata,
                             const std::function<void(size_t, int64_t, const Matrix&)>& fill) {
  StageInBands(path, tensors, metadata, /*band_bytes=*/8 << 20, fill)->Commit();
}

std::unique_ptr<AtomicFile> StageSafetensors(
    const std::filesystem::path& path, std::span<const TensorDescription> tensors,
    const TensorMetadata& metadata, const std::function<void(size_t, const Matrix&)>& fill) {
  return StageInBands(path, tensors, metadata, INT64_MAX,
                      [&](size_t i, int64_t /*first*/, const Matrix& whole) { fill(i, whole); });
}

}  // namespace lapidary
