#include "ops/cpu/product.h"

namespace lapidary::cpu {
namespace {

constexpr int64_t kWordBytes = sizeof(float);

// A transposed operand that spans no more than this stays cached between tiles without packing.
constexpr int64_t kCompactBytes = int64_t{48} << 10;

int64_t WordsFor(const ProductKernels& products, int64_t depth) {
  return DivideRoundingUp(depth, ElementsPerWord(products));
}

Strips StripsOf(const void* data, int64_t row_stride, int64_t word_stride) {
  return {.data = static_cast<const std::byte*>(data),
          .strip_stride = kTileRows * row_stride,
          .row_stride = row_stride,
          .word_stride = word_stride};
}

}  // namespace

Matrix DecodeInto(const Matrix& room, const BlockKernels& codec, const Matrix& blocks) {
  const Matrix values = room.Rows(0, blocks.rows).Cols(0, blocks.cols);
  for (int64_t row = 0; row < blocks.rows; ++row)
    codec.decode(blocks.cols, blocks.Address(row, 0), 1, {values, row});
  return values;
}

RightOperand::RightOperand(Arena& arena, const ProductKernels& products, int64_t depth,
                           int64_t cols)
    : products_(&products),
      panels_{.depth = WordsFor(products, depth), .width = products.tile_cols} {
  panels_.data =
      AllocateArray<float>(arena, DivideRoundingUp(cols, panels_.width) * panels_.stride);
}

void RightOperand::SetDepth(int64_t depth) {
  panels_ = {.data = panels_.data, .depth = WordsFor(*products_, depth), .width = panels_.width};
}

void RightOperand::Pack(const Matrix& source, bool transposed) {
  SetDepth(transposed ? source.cols : source.rows);
  (transposed ? products_->pack_transposed_panels : products_->pack_panels)(source, panels_);
}

void RightOperand::PackBlocks(const BlockKernels& codec, const Matrix& source, bool transposed,
                              const Matrix& room) {
  SetDepth(transposed ? source.cols : source.rows);
  for (int64_t first = 0; first < source.rows; first += room.rows) {
    const Matrix decoded =
        DecodeInto(room, codec, source.Rows(first, std::min(room.rows, source.rows - first)));
    Panels part = panels_;
    if (transposed) {
      part.data += first / part.width * part.stride;
      products_->pack_transposed_panels(decoded, part);
    } else {
      part.data += WordsFor(*products_, first) * part.width;
      part.depth = WordsFor(*products_, decoded.rows);
      products_->pack_panels(decoded, part);
    }
  }
}

LeftOperand::LeftOperand(Arena& arena, const Kernels& kernels, const ProductKernels& products,
                         int64_t rows, int64_t depth)
    : kernels_(&kernels),
      products_(&products),
      memory_(AllocateArray<float>(arena, DivideRoundingUp(rows, kTileRows) * kStripWidth *
                                              (WordsFor(products, depth) + kWordsPerLine))) {}

void LeftOperand::Multiply(const Matrix& source, bool transposed, const RightOperand& right,
                           const Matrix& c, bool accumulate, const Upcoming& upcoming,
                           const RoundedOutput& rounded) const {
  products_->multiply(transposed ? FromColumns(source) : FromRows(source), right.panels(), c,
                      accumulate, upcoming, rounded);
}

Strips LeftOperand::FromRows(const Matrix& source) const {
  const DType element = products_->element;
  const bool whole_words = source.cols % ElementsPerWord(*products_) == 0;
  if (source.dtype == element && whole_words) {
    return StripsOf(source.data, source.stride * SizeOf(element), kWordBytes);
  }
  const int64_t words = RoundUp(WordsFor(*products_, source.cols), kWordsPerLine);
  const Matrix copy =
      Matrix::Dense(memory_, element, source.rows, words * ElementsPerWord(*products_));
  for (int64_t row = 0; row < source.rows; ++row) {
    kernels_->convert(source.cols, {source, row}, {copy, row});
    if (!whole_words) Floats(copy, row).Set(source.cols, 0);
  }
  return StripsOf(memory_, words * kWordBytes, kWordBytes);
}

Strips LeftOperand::FromColumns(const Matrix& source) const {
  if (source.dtype == DType::kF32 && products_->element == DType::kF32 &&
      source.rows * source.stride * kWordBytes <= kCompactBytes) {
    return StripsOf(source.data, kWordBytes, source.stride * kWordBytes);
  }
  const int64_t words = WordsFor(*products_, source.rows);
  // A vector that is wider than a strip would be half empty, so it packs them side by side instead,
  // if that needs no more room.
  const int64_t width = RoundUp(source.cols, kernels_->lanes);
  if (kernels_->lanes > kStripWidth &&
      width <= DivideRoundingUp(source.cols, kTileRows) * kStripWidth) {
    products_->pack_strips(source, {.data = memory_, .depth = words, .width = width});
    return StripsOf(memory_, kWordBytes, width * kWordBytes);
  }
  const Panels strips = {.data = memory_, .depth = words, .width = kStripWidth};
  products_->pack_strips(source, strips);
  return {.data = reinterpret_cast<const std::byte*>(memory_),
          .strip_stride = strips.stride * kWordBytes,
          .row_stride = kWordBytes,
          .word_stride = kStripWidth * kWordBytes};
}

}  // namespace lapidary::cpu
