#include <algorithm>
#include <cmath>

#include "ops/context.h"
#include "ops/reference/backend.h"
#include "tests/ops/fixture.h"
#include "tests/support/matchers.h"
#include "util/format.h"

namespace lapidary::testing {
namespace {

// Planning checks an op and follows none of its pointers.
auto Checking(const AnyOp& op) {
  return [op] {
    Context::Plan(*MakeReferenceBackend(), DType::kF32, [&](Context& context) { context.Run(op); });
  };
}

// Gives `test` a valid op to spoil, once for each operand of each op.
void ForEachOperand(const std::function<void(AnyOp&, const OperandRef&)>& test) {
  OpMaker make(DType::kBF16);
  for (AnyOp valid : make.EveryOp(7, 6)) {
    ASSERT_NO_THROW(Checking(valid)());
    for (size_t index = 0; index < OperandsOf(valid).size(); ++index) {
      AnyOp op = valid;
      const OperandRef operand = OperandsOf(op)[index];
      SCOPED_TRACE(Format("{} of {}", operand.name, NameOf(op)));
      test(op, operand);
    }
  }
}

bool IsOneOf(const AnyOp& op, const OperandRef& operand,
             std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, Format("{}.{}", NameOf(op), operand.name)) > 0;
}

TEST(ContractsTest, AMissingOperandIsNamedUnlessItIsOptional) {
  ForEachOperand([](AnyOp& op, const OperandRef& operand) {
    *operand.matrix = {};
    if (IsOneOf(op, operand,
                {"Matmul.bias", "RmsNorm.residual", "RmsNormBackward.d_weight", "Rope.norm_weight",
                 "RopeBackward.d_norm_weight", "Join.branch_weight", "JoinBackward.d_weight",
                 "JoinBackward.d_branch_weight", "GateBackward.output", "CrossEntropy.d_logits",
                 "CrossEntropy.weights", "SlicedLoss.weights", "Compress.error", "AdamW.rounded",
                 "Sgd.rounded", "Distillation.d_logits", "Convolution.bias",
                 "ConvolutionBackward.bias", "ConvolutionBackward.d_weight"})) {
      EXPECT_NO_THROW(Checking(op)());
    } else {
      EXPECT_THAT(Checking(op), FailsWith(Format("{}: {} is missing", NameOf(op), operand.name)));
    }
  });
}

TEST(ContractsTest, IntegersAndFloatsAreNotInterchangeable) {
  ForEachOperand([](AnyOp& op, const OperandRef& operand) {
    operand.matrix->dtype = IsFloat(operand.matrix->dtype) ? DType::kI32 : DType::kF32;
    EXPECT_THAT(Checking(op), FailsWith(Format("{}: {} is {}", NameOf(op), operand.name,
                                               Name(operand.matrix->dtype))));
  });
}

TEST(ContractsTest, Fp64DoesNotMixWithOtherFloats) {
  ForEachOperand([](AnyOp& op, const OperandRef& operand) {
    if (IsOneOf(op, operand, {"Fill.output", "Sum.input", "Decompress.output"})) return;
    DType& dtype = operand.matrix->dtype;
    dtype = dtype == DType::kF64 ? DType::kF32 : DType::kF64;
    EXPECT_THAT(Checking(op), FailsWith(NameOf(op), "fp64", "expected"));
  });
}

TEST(ContractsTest, WhatMustBeWideCannotBeNarrow) {
  ForEachOperand([](AnyOp& op, const OperandRef& operand) {
    if (operand.matrix->dtype != DType::kF32 ||
        IsOneOf(op, operand,
                {"Convert.input", "Matmul.c", "Gather.output", "GatherBackward.d_output",
                 "RmsNormBackward.d_output"})) {
      return;
    }
    operand.matrix->dtype = DType::kBF16;
    EXPECT_THAT(Checking(op), FailsWith(Format("{}: {} is bf16", NameOf(op), operand.name)));
  });
}

TEST(ContractsTest, AMissingRowOrColumnIsRefused) {
  for (const auto dimension : {&Matrix::rows, &Matrix::cols}) {
    ForEachOperand([&](AnyOp& op, const OperandRef& operand) {
      const bool is_table = operand.name.ends_with("table") || operand.name == "states";
      if (IsOneOf(op, operand, {"Fill.output", "Sum.input"})) return;
      if (IsOneOf(op, operand, {"SumRows.input"}) && dimension == &Matrix::rows) return;
      const bool has_any_columns =
          operand.name == "key_rows" || operand.name == "teacher_logits" ||
          IsOneOf(op, operand, {"Convolution.weight", "DeltaRuleBackward.offsets"});
      if (has_any_columns && dimension == &Matrix::cols) return;
      if (is_table && dimension == &Matrix::rows) return;
      // A slice has any number of entries, and nothing else there has the width.
      if (NameOf(op) == SoftmaxSliceOp::kName && dimension == &Matrix::cols &&
          operand.matrix->rows > 1)
        return;
      --(operand.matrix->*dimension);
      // Of two inputs that disagree, either can be named.
      const bool is_input = operand.access == Access::kRead ||
                            IsOneOf(op, operand, {"Momentum.gradient", "SoftmaxSlice.logits"});
      EXPECT_THAT(Checking(op),
                  FailsWith(Format("{}: {}", NameOf(op), is_input ? "" : operand.name)));
    });
  }
}

TEST(ContractsTest, RowsThatRunIntoEachOtherAreRefused) {
  ForEachOperand([](AnyOp& op, const OperandRef& operand) {
    operand.matrix->stride = operand.matrix->cols - 1;
    EXPECT_THAT(Checking(op), FailsWith(Format("{}: {} has a stride", NameOf(op), operand.name)));
  });
}

TEST(ContractsTest, AnOutputOverlapsNothing) {
  ForEachOperand([](AnyOp& op, const OperandRef& written) {
    if (written.access == Access::kRead) return;
    for (const OperandRef& other : OperandsOf(op)) {
      if (other.matrix == written.matrix) continue;
      written.matrix->data = other.matrix->Address(0, 0) + 1;
      EXPECT_THAT(Checking(op), FailsWith(NameOf(op), "overlaps", written.name)) << other.name;
    }
  });
}

TEST(ContractsTest, OnlyDeclaredOutputsMayBeAnInput) {
  OpMaker make(DType::kF32);
  RopeBackwardOp rope = make.Backward(make.Rope(3, 2, 4));
  rope.d_input = rope.d_output;
  EXPECT_NO_THROW(Checking(rope)());
  rope.d_input = rope.input;
  EXPECT_THAT(Checking(rope), FailsWith("RopeBackward: d_input overlaps input"));
}

TEST(ContractsTest, OperandsMayBeColumnsOfOneMatrix) {
  OpMaker make(DType::kF32);
  const Matrix fused = make.Uniform(DType::kF32, 4, 9);
  GateOp op = {.gate = fused.Cols(0, 3), .up = fused.Cols(3, 3), .output = fused.Cols(6, 3)};
  EXPECT_NO_THROW(Checking(op)());
  op.output = fused.Cols(5, 3);
  EXPECT_THAT(Checking(op), FailsWith("Gate: output overlaps up"));
}

TEST(ContractsTest, AnImpossibleTeacherIsNamed) {
  OpMaker make(DType::kF32);
  for (const int64_t taught : {0, 6})
    EXPECT_THAT(Checking(make.Distillation(2, 5, taught, 0)), FailsWith("teacher_logits"));
  const auto with = [&](double DistillationOp::* setting, double value) {
    DistillationOp op = make.Distillation(2, 5, 5, 0);
    op.*setting = value;
    return Checking(op);
  };
  EXPECT_THAT(with(&DistillationOp::softcap, -1), FailsWith("Distillation: softcap"));
  EXPECT_THAT(with(&DistillationOp::teacher_softcap, -1), FailsWith("teacher_softcap"));
  for (const double weight : {-0.1, 1.1, std::nan("")})
    EXPECT_THAT(with(&DistillationOp::teacher_weight, weight), FailsWith("teacher_weight"));
  for (const double temperature : {0.0, std::nan("")})
    EXPECT_THAT(with(&DistillationOp::temperature, temperature), FailsWith("temperature"));
}

TEST(ContractsTest, ImpossibleSettingsAreNamed) {
  OpMaker make(DType::kF32);
  EXPECT_THAT(Checking(make.Attention({.queries = {3}, .query_heads = 3})), FailsWith("kv_heads"));
  EXPECT_THAT(Checking(make.Attention({.queries = {3}, .kv_heads = 0})), FailsWith("kv_heads"));
  EXPECT_THAT(Checking(make.Attention({.queries = {3}, .window = -1})), FailsWith("window"));
  EXPECT_THAT(Checking(make.Attention({.queries = {3}, .softcap = NAN})), FailsWith("softcap"));
  EXPECT_THAT(Checking(make.CrossEntropy(2, 3, -1)), FailsWith("CrossEntropy", "softcap"));
  EXPECT_THAT(Checking(make.CrossEntropy(0, 0, 0)), FailsWith("vocabulary"));
  EXPECT_THAT(Checking(make.Rope(2, 2, 3)), FailsWith("Rope", "even"));
  EXPECT_THAT(Checking(make.Rope(2, 2, 4, 3)), FailsWith("Rope", "key_heads"));
  EXPECT_THAT(Checking(make.RmsNorm(2, 0, DType::kF32)), FailsWith("RmsNorm", "no columns"));

  const auto adam_with = [&](double AdamWOp::* setting, double value) {
    AdamWOp op = make.AdamW(2, 3);
    op.*setting = value;
    return Checking(op);
  };
  EXPECT_THAT(adam_with(&AdamWOp::beta1, 1), FailsWith("AdamW", "betas"));
  EXPECT_THAT(adam_with(&AdamWOp::beta2, -0.1), FailsWith("AdamW", "betas"));
  EXPECT_THAT(adam_with(&AdamWOp::epsilon, 0), FailsWith("AdamW", "epsilon"));
  SgdOp sgd = make.Sgd(2, 3);
  sgd.settings.learning_rate = INFINITY;
  EXPECT_THAT(Checking(sgd), FailsWith("Sgd", "learning_rate"));
}

}  // namespace
}  // namespace lapidary::testing
