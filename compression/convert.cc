#include "compression/convert.h"

#include <cstring>

#include "compression/blocks.h"
#include "compression/gguf_blocks.h"
#include "util/error.h"
#include "util/host_matrix.h"

namespace lapidary {
namespace {

template <typename T>
T Load(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <typename T>
void Store(T value, std::byte* address) {
  std::memcpy(address, &value, sizeof(T));
}

double Decode(DType dtype, const std::byte* address) {
  if (dtype == DType::kF64) return Load<double>(address);
  if (dtype == DType::kF32) return Load<float>(address);
  const auto code = Load<uint16_t>(address);
  return dtype == DType::kF16 ? DecodeF16(code) : DecodeBf16(code);
}

void Encode(double value, DType dtype, std::byte* address) {
  const auto single = static_cast<float>(value);
  if (dtype == DType::kF64) {
    Store(value, address);
  } else if (dtype == DType::kF32) {
    Store(single, address);
  } else {
    Store(dtype == DType::kF16 ? EncodeF16(single) : EncodeBf16(single), address);
  }
}

void ConvertBlock(DType from, const std::byte* source, DType to, std::byte* target) {
  BlockValues values;
  CodedBlock block{};
  if (IsBlock(from)) {
    std::memcpy(&block, source, BytesOf(from, kBlockElements));
    values = DecodeBlock(from, block);
  } else {
    for (int64_t index = 0; index < kBlockElements; ++index) {
      values[index] = static_cast<float>(Decode(from, source + BytesOf(from, index)));
    }
  }
  if (IsBlock(to)) {
    block = EncodeBlock(to, values);
    std::memcpy(target, &block, BytesOf(to, kBlockElements));
  } else if (to == DType::kF32) {
    Store(values, target);
  } else {
    for (int64_t index = 0; index < kBlockElements; ++index)
      Encode(values[index], to, target + BytesOf(to, index));
  }
}

// With the types known, the loop has no branch.
template <DType kFrom, DType kTo>
void ConvertRun(const std::byte* source, int64_t count, std::byte* target) {
  for (int64_t index = 0; index < count; ++index)
    Encode(Decode(kFrom, source + BytesOf(kFrom, index)), kTo, target + BytesOf(kTo, index));
}

// For loading a checkpoint, and for each decoded token's logits. Null for other pairs.
auto* QuickConversion(DType from, DType to) {
  using enum DType;
  if (from == kBF16 && to == kF32) return &ConvertRun<kBF16, kF32>;
  if (from == kBF16 && to == kF64) return &ConvertRun<kBF16, kF64>;
  return from == kF32 && to == kF64 ? &ConvertRun<kF32, kF64> : nullptr;
}

void ConvertFromFileType(const Matrix& from, const Matrix& to) {
  std::vector<float> values(from.cols);
  for (int64_t row = 0; row < from.rows; ++row) {
    DecodeGgufBlocks(from.dtype, from.Address(row, 0), values);
    ConvertOnHost(ViewAs(values, 1, from.cols), to.Rows(row, 1));
  }
}

}  // namespace

void ConvertOnHost(const Matrix& from, const Matrix& to) {
  Require(from.rows == to.rows && from.cols == to.cols, "cannot copy [{}, {}] into [{}, {}]",
          from.rows, from.cols, to.rows, to.cols);
  Require((from.dtype == DType::kI32) == (to.dtype == DType::kI32) && !IsOnlyInFiles(to.dtype),
          "cannot convert {} to {}", Name(from.dtype), Name(to.dtype));
  const bool in_blocks = IsBlock(from.dtype) || IsBlock(to.dtype);
  Require(!in_blocks || from.cols % kBlockElements == 0, "rows of {} are not whole blocks",
          from.cols);
  if (from.size() == 0) return;
  if (IsOnlyInFiles(from.dtype)) {
    ConvertFromFileType(from, to);
    return;
  }
  for (int64_t row = 0; row < from.rows; ++row) {
    if (from.dtype == to.dtype) {
      std::memcpy(to.Address(row, 0), from.Address(row, 0), BytesOf(from.dtype, from.cols));
    } else if (auto* const convert = QuickConversion(from.dtype, to.dtype)) {
      convert(from.Address(row, 0), from.cols, to.Address(row, 0));
    } else if (in_blocks) {
      for (int64_t col = 0; col < from.cols; col += kBlockElements) {
        ConvertBlock(from.dtype, from.Address(row, col), to.dtype, to.Address(row, col));
      }
    } else {
      for (int64_t col = 0; col < from.cols; ++col) {
        Encode(Decode(from.dtype, from.Address(row, col)), to.dtype, to.Address(row, col));
      }
    }
  }
}

}  // namespace lapidary
