#pragma once

#include "ops/cpu/device.h"

namespace lapidary::cpu {

// Products of blocks that fit in the cache, on one thread: what matmul and attention are made of.
// Where the products are of integers, `factors` are those of Quantizing.

// Room for a right operand of at most [depth, cols], packed once and used for many products.
class RightOperand {
 public:
  RightOperand(Arena& arena, const ProductKernels& products, int64_t depth, int64_t cols);
  // For any operand within those limits that has at most `most_words`.
  RightOperand(Arena& arena, const ProductKernels& products, int64_t depth, int64_t cols,
               int64_t most_words);

  // `source` is [depth, cols], or [cols, depth] if transposed.
  void Pack(const Matrix& source, bool transposed, const float* factors = nullptr);
  // The same from a block type, by way of `room`, whose rows number at least kScaledDepth and a
  // panel's columns.
  void PackBlocks(const BlockKernels& codec, const Matrix& source, bool transposed,
                  const float* factors, const Matrix& room);

  const Panels& panels() const { return panels_; }

 private:
  void SetDepth(int64_t depth);
  void PackInto(const Panels& part, const Matrix& source, bool transposed,
                const float* factors) const;

  const ProductKernels* products_;
  Panels panels_;
  Matrix quantized_;  // A panel's columns, before they are transposed.
};

// Room for a left operand of at most [rows, depth]. Most are read where they lie.
class LeftOperand {
 public:
  LeftOperand(Arena& arena, const Kernels& kernels, const ProductKernels& products, int64_t rows,
              int64_t depth);

  // c = source right, or +=, where c is fp32 and `source` is [c.rows, depth], or [depth, c.rows] if
  // transposed.
  void Multiply(const Matrix& source, bool transposed, const RightOperand& right, const Matrix& c,
                bool accumulate, const Upcoming& upcoming = {}, const RoundedOutput& rounded = {},
                const float* factors = nullptr) const;

 private:
  Strips FromRows(const Matrix& source) const;
  Strips FromColumns(const Matrix& source) const;
  Strips Quantize(const Matrix& source, bool transposed, const float* factors) const;

  const Kernels* kernels_;
  const ProductKernels* products_;
  float* memory_;
};

// Room for a left operand of int16 of at most [rows, kScaledDepth], as StrassenKernels take it. It
// is packed once and used for many products.
class LeftTerms {
 public:
  LeftTerms(Arena& arena, const Kernels& kernels, int64_t rows);

  // `source` is [rows, depth], or [depth, rows] if transposed.
  void Pack(const Matrix& source, bool transposed, const float* factors);
  // c = this right, or +=, where c is fp32 and `right` has one or two panels.
  void Multiply(const RightOperand& right, const Matrix& c, bool accumulate,
                const Matrix& upcoming) const;

 private:
  const Kernels* kernels_;
  RightOperand packed_;  // A few panels, before they become terms.
  Matrix terms_;         // A row for each panel.
};

// Decodes a matrix of a block type into the top left of `room`, and returns that part.
Matrix DecodeInto(const Matrix& room, const BlockKernels& codec, const Matrix& blocks);

}  // namespace lapidary::cpu
