#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

// output = value.
struct FillOp {
  static constexpr std::string_view kName = "Fill";

  Matrix output;  // [rows, cols]; float
  double value = 0;

  auto Operands() const {
    return std::to_array<Operand<FillOp>>({
        {"output", &FillOp::output, Access::kWrite},
    });
  }
  void Check() const;
};

// output = scale input, rounded to nearest, ties to even.
struct ConvertOp {
  static constexpr std::string_view kName = "Convert";

  Matrix input;   // [rows, cols]; float
  Matrix output;  // [rows, cols]; float of the same wide type. May be input.
  double scale = 1;

  auto Operands() const {
    return std::to_array<Operand<ConvertOp>>({
        {"input", &ConvertOp::input, Access::kRead},
        {"output", &ConvertOp::output, Access::kWrite, &ConvertOp::input},
    });
  }
  void Check() const;
};

// output = factor input, with a factor that lies on the device.
struct ScaleOp {
  static constexpr std::string_view kName = "Scale";

  Matrix input;   // [rows, cols]; wide
  Matrix factor;  // [1, 1]; wide
  Matrix output;  // [rows, cols]; wide. May be input.

  auto Operands() const {
    return std::to_array<Operand<ScaleOp>>({
        {"input", &ScaleOp::input, Access::kRead},
        {"factor", &ScaleOp::factor, Access::kRead},
        {"output", &ScaleOp::output, Access::kWrite, &ScaleOp::input},
    });
  }
  void Check() const;
};

// output = residual + input.
struct AddOp {
  static constexpr std::string_view kName = "Add";

  Matrix input;     // [rows, cols]; float
  Matrix residual;  // [rows, cols]; wide
  Matrix output;    // [rows, cols]; wide. May be residual.

  auto Operands() const {
    return std::to_array<Operand<AddOp>>({
        {"input", &AddOp::input, Access::kRead},
        {"residual", &AddOp::residual, Access::kRead},
        {"output", &AddOp::output, Access::kWrite, &AddOp::residual},
    });
  }
  void Check() const;
};

// total += the sum of the elements, or of their squares. Partial sums are fp64, so that a billion
// elements lose nothing and no square overflows.
struct SumOp {
  static constexpr std::string_view kName = "Sum";

  Matrix input;  // [rows, cols]; wide
  Matrix total;  // [1, 1]; fp64
  bool squares = false;

  auto Operands() const {
    return std::to_array<Operand<SumOp>>({
        {"input", &SumOp::input, Access::kRead},
        {"total", &SumOp::total, Access::kUpdate},
    });
  }
  void Check() const;
};

// total += the sum of the rows, as for a bias's gradient.
struct SumRowsOp {
  static constexpr std::string_view kName = "SumRows";

  Matrix input;  // [rows, cols]; float
  Matrix total;  // [1, cols]; wide

  auto Operands() const {
    return std::to_array<Operand<SumRowsOp>>({
        {"input", &SumRowsOp::input, Access::kRead},
        {"total", &SumRowsOp::total, Access::kUpdate},
    });
  }
  void Check() const;
};

// output = input / max(sqrt(sum_of_squares), kLeastNorm), with a sum that a SumOp left on the
// device.
struct NormalizeOp {
  static constexpr std::string_view kName = "Normalize";
  static constexpr double kLeastNorm = 1e-7;

  Matrix input;           // [rows, cols]; wide
  Matrix sum_of_squares;  // [1, 1]; fp64
  Matrix output;          // [rows, cols]; float of the same wide type

  auto Operands() const {
    return std::to_array<Operand<NormalizeOp>>({
        {"input", &NormalizeOp::input, Access::kRead},
        {"sum_of_squares", &NormalizeOp::sum_of_squares, Access::kRead},
        {"output", &NormalizeOp::output, Access::kWrite},
    });
  }
  void Check() const;
};

}  // namespace lapidary
