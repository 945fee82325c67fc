#pragma once

#include <array>

#include "ops/operand.h"
#include "ops/rms_norm.h"

namespace lapidary {

// Adds a branch to the residual stream, and normalises the sum for its next reader, in one pass:
//   stream = residual + norm(branch) with branch_weight, or residual + branch without one
//   output = norm(stream) with weight
struct JoinOp {
  static constexpr std::string_view kName = "Join";

  Matrix branch;         // [rows, width]; float
  Matrix branch_weight;  // Optional: [1, width]; wide
  Matrix residual;       // [rows, width]; wide
  Matrix weight;         // [1, width]; wide
  Matrix stream;         // [rows, width]; wide
  Matrix output;         // [rows, width]; float of the same wide type
  NormSettings norm;

  // The two halves, as ops of their own.
  RmsNormOp OfBranch() const {
    return {.input = branch,
            .weight = branch_weight,
            .residual = residual,
            .output = stream,
            .norm = norm};
  }
  RmsNormOp OfStream() const {
    return {.input = stream, .weight = weight, .output = output, .norm = norm};
  }

  auto Operands() const {
    return std::to_array<Operand<JoinOp>>({
        {"branch", &JoinOp::branch, Access::kRead},
        {"branch_weight", &JoinOp::branch_weight, Access::kRead},
        {"residual", &JoinOp::residual, Access::kRead},
        {"weight", &JoinOp::weight, Access::kRead},
        {"stream", &JoinOp::stream, Access::kWrite},
        {"output", &JoinOp::output, Access::kWrite},
    });
  }
  void Check() const;
};

// d_stream enters with the gradient from the stream's later readers, and leaves as the residual's.
// Each norm is passed as in RmsNormBackwardOp, and adds to its weight's gradient:
//   d_stream += d_output, through the stream's norm
//   d_branch = d_stream, through the branch's norm if there is one
struct JoinBackwardOp {
  static constexpr std::string_view kName = "JoinBackward";

  Matrix stream;           // As in JoinOp
  Matrix weight;           // As in JoinOp
  Matrix branch;           // As in JoinOp. Only needed with branch_weight.
  Matrix branch_weight;    // As in JoinOp
  Matrix d_output;         // [rows, width]; float of the same wide type
  Matrix d_stream;         // The shape and type of stream
  Matrix d_branch;         // [rows, width]; float of the same wide type, and that of any branch
  Matrix d_weight;         // Optional: [1, width]; wide
  Matrix d_branch_weight;  // Optional, and only with branch_weight: [1, width]; wide
  NormSettings norm;

  // The two halves, as ops of their own.
  RmsNormBackwardOp OfStream() const {
    return {.input = stream,
            .weight = weight,
            .d_output = d_output,
            .d_input = d_stream,
            .d_weight = d_weight,
            .norm = norm,
            .accumulate = true};
  }
  RmsNormBackwardOp OfBranch() const {
    return {.input = branch,
            .weight = branch_weight,
            .d_output = d_stream,
            .d_input = d_branch,
            .d_weight = d_branch_weight,
            .norm = norm};
  }

  auto Operands() const {
    return std::to_array<Operand<JoinBackwardOp>>({
        {"stream", &JoinBackwardOp::stream, Access::kRead},
        {"weight", &JoinBackwardOp::weight, Access::kRead},
        {"branch", &JoinBackwardOp::branch, Access::kRead},
        {"branch_weight", &JoinBackwardOp::branch_weight, Access::kRead},
        {"d_output", &JoinBackwardOp::d_output, Access::kRead},
        {"d_stream", &JoinBackwardOp::d_stream, Access::kUpdate},
        {"d_branch", &JoinBackwardOp::d_branch, Access::kWrite},
        {"d_weight", &JoinBackwardOp::d_weight, Access::kUpdate},
        {"d_branch_weight", &JoinBackwardOp::d_branch_weight, Access::kUpdate},
    });
  }
  void Check() const;
};

}  // namespace lapidary
