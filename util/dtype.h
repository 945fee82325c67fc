#pragma once

#include <cstdint>
#include <string_view>

namespace lapidary {

// Those from kQ8_0 to kVariance8 are block types, which compression/blocks.h lays out: four for
// frozen weights and KV caches, and two for an optimizer's moments. No matrix has the next two,
// which are ways to multiply that ops/matmul.h describes. The rest occur only in GGUF files, and
// are decoded on the host, by compression/gguf_blocks.h.
// NOLINTBEGIN(readability-identifier-naming): GGUF's names.
enum class DType : uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kI32,
  kQ8_0,
  kQ4_0,
  kNF4,
  kFp8,
  kMean8,
  kVariance8,
  kInt16,
  kInt8,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ4_K,
  kQ5_K,
  kQ6_K
};
// NOLINTEND(readability-identifier-naming)

// The elements along a row that share a scale. Rows and slices of a block type hold whole blocks.
inline constexpr int64_t kBlockElements = 32;

constexpr bool IsFloat(DType dtype) { return dtype < DType::kI32; }
constexpr bool IsBlock(DType dtype) { return dtype > DType::kI32 && dtype <= DType::kVariance8; }
constexpr bool IsScaledInteger(DType dtype) {
  return dtype == DType::kInt16 || dtype == DType::kInt8;
}
constexpr bool IsOnlyInFiles(DType dtype) { return dtype >= DType::kQ4_1; }

// In a block, or 1 for a type without blocks.
constexpr int64_t ElementsTogether(DType dtype) {
  if (dtype >= DType::kQ4_K) return 256;
  return IsBlock(dtype) || IsOnlyInFiles(dtype) ? kBlockElements : 1;
}

// The type that holds the weights and activations of a model that computes in `dtype`.
constexpr DType Stored(DType dtype) {
  if (dtype == DType::kInt16) return DType::kF32;
  return dtype == DType::kInt8 ? DType::kBF16 : dtype;
}

// Of an element, in a type without blocks.
constexpr int64_t SizeOf(DType dtype) {
  if (dtype == DType::kF64) return 8;
  return dtype == DType::kF16 || dtype == DType::kBF16 ? 2 : 4;
}

// For a type that IsBlock. Kernels call this, since the table below would go on their stack.
constexpr int64_t BytesOfBlocks(DType dtype, int64_t elements) {
  return elements / kBlockElements * (dtype == DType::kQ4_0 || dtype == DType::kNF4 ? 18 : 34);
}

constexpr int64_t BytesOf(DType dtype, int64_t elements) {
  if (IsOnlyInFiles(dtype)) {
    constexpr int64_t kBlockBytes[] = {20, 22, 24, 144, 176, 210};
    return elements / ElementsTogether(dtype) *
           kBlockBytes[static_cast<int>(dtype) - static_cast<int>(DType::kQ4_1)];
  }
  return IsBlock(dtype) ? BytesOfBlocks(dtype, elements) : elements * SizeOf(dtype);
}

// The type that sums of `dtype` are kept in: the residual stream, statistics and weight gradients.
constexpr DType Wide(DType dtype) { return dtype == DType::kF64 ? DType::kF64 : DType::kF32; }

constexpr std::string_view Name(DType dtype) {
  switch (dtype) {
    case DType::kF64:
      return "fp64";
    case DType::kF32:
      return "fp32";
    case DType::kF16:
      return "fp16";
    case DType::kBF16:
      return "bf16";
    case DType::kI32:
      return "int32";
    case DType::kQ8_0:
      return "q8_0";
    case DType::kQ4_0:
      return "q4_0";
    case DType::kNF4:
      return "nf4";
    case DType::kFp8:
      return "fp8";
    case DType::kMean8:
      return "mean8";
    case DType::kVariance8:
      return "variance8";
    case DType::kInt16:
      return "int16";
    case DType::kInt8:
      return "int8";
    case DType::kQ4_1:
      return "q4_1";
    case DType::kQ5_0:
      return "q5_0";
    case DType::kQ5_1:
      return "q5_1";
    case DType::kQ4_K:
      return "q4_k";
    case DType::kQ5_K:
      return "q5_k";
    case DType::kQ6_K:
      return "q6_k";
  }
  return "unknown";
}

}  // namespace lapidary
