#include "ops/cpu/product.h"

#include <limits>

namespace lapidary::cpu {
namespace {

constexpr int64_t kWordBytes = sizeof(float);

// A transposed operand that spans no more than this stays cached between tiles without packing.
constexpr int64_t kCompactBytes = int64_t{48} << 10;

constexpr int64_t kRowsPackedTogether =
    64;  // Of LeftTerms, so that a source is read in whole lines.

int64_t WordsFor(const ProductKernels& products, int64_t depth) {
  return products.format().WordsFor(depth);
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
    : RightOperand(arena, products, depth, cols, std::numeric_limits<int64_t>::max()) {}

RightOperand::RightOperand(Arena& arena, const ProductKernels& products, int64_t depth,
                           int64_t cols, int64_t most_words)
    : products_(&products),
      panels_{.depth = WordsFor(products, depth), .width = products.tile_cols},
      quantized_(arena.Allocate(DType::kF32,
                                IsScaledInteger(products.element) ? products.tile_cols : 0,
                                RoundUp(panels_.depth, kWordsPerLine))) {
  const int64_t count = DivideRoundingUp(cols, panels_.width);
  panels_.data = AllocateArray<float>(
      arena, std::min(count * panels_.width * panels_.depth, most_words) + count * kWordsPerLine);
}

void RightOperand::SetDepth(int64_t depth) {
  panels_ = {.data = panels_.data, .depth = WordsFor(*products_, depth), .width = panels_.width};
}

void RightOperand::PackInto(const Panels& part, const Matrix& source, bool transposed,
                            const float* factors) const {
  const Quantizing how = {.factors = factors, .is_left = false};
  if (!IsScaledInteger(products_->element)) {
    (transposed ? products_->pack_transposed_panels : products_->pack_panels)(source, part);
  } else if (!transposed) {
    products_->quantize_columns(source, how, part);
  } else {
    Panels panel = part;
    for (int64_t first = 0; first < source.rows; first += part.width, panel.data += part.stride) {
      const int64_t count = std::min(part.width, source.rows - first);
      const Matrix words = quantized_.Rows(0, count).Cols(0, part.depth);
      products_->quantize_rows(source.Rows(first, count), how, words);
      products_->pack_transposed_panels(words, panel);
    }
  }
}

void RightOperand::Pack(const Matrix& source, bool transposed, const float* factors) {
  SetDepth(transposed ? source.cols : source.rows);
  PackInto(panels_, source, transposed, factors);
}

void RightOperand::PackBlocks(const BlockKernels& codec, const Matrix& source, bool transposed,
                              const float* factors, const Matrix& room) {
  SetDepth(transposed ? source.cols : source.rows);
  const bool needs_whole_blocks = !transposed && IsScaledInteger(products_->element);
  const int64_t step = needs_whole_blocks ? kScaledDepth : panels_.width;
  for (int64_t first = 0; first < source.rows; first += step) {
    const Matrix decoded =
        DecodeInto(room, codec, source.Rows(first, std::min(step, source.rows - first)));
    Panels part = panels_;
    if (transposed) {
      part.data += first / part.width * part.stride;
    } else {
      part.data += WordsFor(*products_, first) * part.width;
      part.depth = WordsFor(*products_, decoded.rows);
    }
    PackInto(part, decoded, transposed, needs_whole_blocks ? factors + first : factors);
  }
}

LeftOperand::LeftOperand(Arena& arena, const Kernels& kernels, const ProductKernels& products,
                         int64_t rows, int64_t depth)
    : kernels_(&kernels),
      products_(&products),
      memory_(AllocateArray<float>(
          arena, RoundUp(DivideRoundingUp(rows, kTileRows) * kStripWidth, kernels.lanes) *
                     (WordsFor(products, depth) + kWordsPerLine))) {}

void LeftOperand::Multiply(const Matrix& source, bool transposed, const RightOperand& right,
                           const Matrix& c, bool accumulate, const Upcoming& upcoming,
                           const RoundedOutput& rounded, const float* factors) const {
  const auto pack = [&] {
    if (IsScaledInteger(products_->element)) return Quantize(source, transposed, factors);
    return transposed ? FromColumns(source) : FromRows(source);
  };
  products_->multiply(pack(), right.panels(), c, accumulate, upcoming, rounded);
}

Strips LeftOperand::Quantize(const Matrix& source, bool transposed, const float* factors) const {
  const Quantizing how = {.factors = factors, .is_left = true};
  if (transposed) {
    const int64_t width = RoundUp(source.cols, kernels_->lanes);
    products_->quantize_columns(
        source, how, {.data = memory_, .depth = WordsFor(*products_, source.rows), .width = width});
    return StripsOf(memory_, kWordBytes, width * kWordBytes);
  }
  const int64_t words = RoundUp(WordsFor(*products_, source.cols), kWordsPerLine);
  products_->quantize_rows(source, how, Matrix::Dense(memory_, DType::kF32, source.rows, words));
  return StripsOf(memory_, words * kWordBytes, kWordBytes);
}

Strips LeftOperand::FromRows(const Matrix& source) const {
  const DType element = products_->element;
  const bool whole_words = source.cols % products_->format().per_word == 0;
  if (source.dtype == element && whole_words) {
    return StripsOf(source.data, source.stride * SizeOf(element), kWordBytes);
  }
  const int64_t words = RoundUp(WordsFor(*products_, source.cols), kWordsPerLine);
  const Matrix copy =
      Matrix::Dense(memory_, element, source.rows, words * products_->format().per_word);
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

LeftTerms::LeftTerms(Arena& arena, const Kernels& kernels, int64_t rows)
    : kernels_(&kernels),
      packed_(arena, kernels.int16_products, rows > 0 ? kScaledDepth : 0, kRowsPackedTogether),
      terms_(arena.Allocate(DType::kF32, DivideRoundingUp(rows, kernels.int16_products.tile_cols),
                            kTermVectors * kernels.lanes)) {}

void LeftTerms::Pack(const Matrix& source, bool transposed, const float* factors) {
  const int64_t rows = transposed ? source.cols : source.rows;
  for (int64_t first = 0; first < rows; first += kRowsPackedTogether) {
    const int64_t count = std::min(kRowsPackedTogether, rows - first);
    packed_.Pack(transposed ? source.Cols(first, count) : source.Rows(first, count), !transposed,
                 factors);
    Panels panel = packed_.panels();
    for (int64_t row = 0; row < count; row += panel.width, panel.data += panel.stride)
      kernels_->strassen.make_terms(panel, count - row,
                                    terms_.Row<float>((first + row) / panel.width));
  }
}

void LeftTerms::Multiply(const RightOperand& right, const Matrix& c, bool accumulate,
                         const Matrix& upcoming) const {
  kernels_->strassen.multiply(terms_.Row<float>(0), right.panels(), c, accumulate, upcoming);
}

}  // namespace lapidary::cpu
