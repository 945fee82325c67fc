// The memory-bound kernels, at Gemma's widths in bf16, ask for little more than each operand once.
// These are requests, before any cache. Row counts are those at which a block has the fewest rows
// to spread its gains and partial sums over, so a full batch does no worse.

#include <iostream>
#include <numeric>

#include "ops/cuda/backend.h"
#include "tests/ops/fixture.h"
#include "tests/support/cuda/emulator.h"
#include "util/format.h"

namespace lapidary::testing {
namespace {

constexpr DType kNarrow = DType::kBF16;
constexpr DType kWide = DType::kF32;
constexpr std::array kWidths = {640, 1152};

int64_t MinimumBytes(AnyOp op) {
  int64_t bytes = 0;
  for (const auto& [name, matrix, access] : OperandsOf(op)) {
    // An optimizer's copy counts as updated only because a skipped step keeps it.
    bytes += matrix->bytes() * (access == Access::kUpdate && name != "rounded" ? 2 : 1);
  }
  return bytes;
}

void ExpectLean(const AnyOp& op, double most = 1.1) {
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  Results results;
  const emulator::Counts counts =
      emulator::Count([&] { results = RunOp(*backend, op, Layout::kDense); });
  EXPECT_TRUE(ResultsAgree(op, results, RunReference(op)));
  double bytes = 0;
  double in_16s = 0;
  for (const emulator::KernelCounts& kernel : counts.kernels) {
    bytes += kernel.bytes_read + kernel.bytes_written;
    in_16s += kernel.bytes_in_16s;
  }
  const double ratio = bytes / MinimumBytes(op);
  const std::string report = Format("{:.3f} of the minimum, {:.1f}% in 16 bytes: {}", ratio,
                                    100 * in_16s / bytes, Describe(op));
  std::cout << report << '\n';
  EXPECT_GE(ratio, 1) << report;
  EXPECT_LE(ratio, most) << report;
  EXPECT_GE(in_16s / bytes, 0.9) << report;
}

class CudaTrafficTest : public ::testing::Test {
 protected:
  OpMaker& make() { return maker_; }

  CrossEntropyOp InPlaceCrossEntropy(int64_t rows, int64_t vocabulary, double softcap = 0) {
    CrossEntropyOp op = make().CrossEntropy(rows, vocabulary, softcap);
    op.d_logits = op.logits;
    return op;
  }

 private:
  OpMaker maker_{kNarrow};
};

TEST_F(CudaTrafficTest, Elementwise) {
  const Matrix narrow = make().Uniform(kNarrow, 32, 640);
  const Matrix wide = make().Uniform(kWide, 32, 640);
  ExpectLean(FillOp{.output = narrow});
  ExpectLean(ConvertOp{.input = wide, .output = narrow});
  ExpectLean(AddOp{.input = narrow, .residual = wide, .output = make().Like(wide)});
  ExpectLean(
      SumOp{.input = make().Uniform(kWide, 1, 50001), .total = make().Scalar(0), .squares = true});
}

TEST_F(CudaTrafficTest, Updates) {
  ExpectLean(make().AdamW(16, 640));
  ExpectLean(make().Sgd(16, 640));
}

TEST_F(CudaTrafficTest, Gate) {
  for (const int64_t width : {2048, 6912}) {
    const GateOp op = make().Gate(4, width, Activation::kGeluTanh);
    ExpectLean(op);
    ExpectLean(make().Backward(op));
  }
}

// As the embedding and as the head's choice of rows. Every entry is used, so all are needed.
TEST_F(CudaTrafficTest, Gather) {
  std::vector<int32_t> indices(64);
  std::iota(indices.rbegin(), indices.rend(), 0);
  for (const int64_t width : kWidths) {
    for (const DType output : {kWide, kNarrow}) {
      GatherOp op = make().Gather(64, width, 64, output);
      op.indices = make().Indices(indices);
      ExpectLean(op);
      GatherBackwardOp backward = make().Backward(op);
      backward.d_table = make().Like(op.output);
      ExpectLean(backward);
    }
  }
}

TEST_F(CudaTrafficTest, GatherBackwardOfFewFrequentTokens) {
  ExpectLean(make().Backward(make().Gather(3, 640, 256, kWide)));
}

TEST_F(CudaTrafficTest, NormBeforeABranch) {
  for (const int64_t width : kWidths) {
    RmsNormOp op = make().RmsNorm(96, width, kWide);
    op.residual = {};
    op.output = make().Uniform(kNarrow, 96, width);
    ExpectLean(op);
    RmsNormBackwardOp backward = make().Backward(op);
    backward.accumulate = true;
    ExpectLean(backward);
  }
}

TEST_F(CudaTrafficTest, NormAfterABranch) {
  for (const int64_t width : kWidths) {
    const RmsNormOp op = make().RmsNorm(96, width, kNarrow);
    ExpectLean(op);
    ExpectLean(make().Backward(op));
  }
}

TEST_F(CudaTrafficTest, Join) {
  for (const int64_t width : kWidths) {
    const JoinOp op = make().Join(96, width);
    ExpectLean(op);
    ExpectLean(make().Backward(op));
  }
}

TEST_F(CudaTrafficTest, BiasGradient) {
  ExpectLean(SumRowsOp{.input = make().Uniform(kNarrow, 256, 1152),
                       .total = make().Uniform(kWide, 1, 1152)});
}

// The table has a row for each token. In a batch of several sequences, each asks for them again.
TEST_F(CudaTrafficTest, Rope) {
  for (const int64_t head_size : {64, 128, 256}) {
    for (const int64_t heads : {4, 1}) {
      const RopeOp op = make().Rope(128, heads, head_size);
      ExpectLean(op);
      RopeBackwardOp backward = make().Backward(op);
      backward.d_input = backward.d_output;
      ExpectLean(backward);
    }
  }
}

// Three passes over both rows, and one write.
TEST_F(CudaTrafficTest, Distillation) {
  DistillationOp op = make().Distillation(2, 32064, 32000, 0);
  op.d_logits = op.logits;
  ExpectLean(op, 1.01 * 7 / 3);
}

TEST_F(CudaTrafficTest, CrossEntropy) {
  for (const int64_t vocabulary : {1024, 32003, 262144, 262145}) {
    ExpectLean(InPlaceCrossEntropy(2, vocabulary));
  }
  ExpectLean(InPlaceCrossEntropy(1, 256000, 30));
}

TEST_F(CudaTrafficTest, CrossEntropyWithoutAGradient) {
  CrossEntropyOp op = make().CrossEntropy(1, 262144, 0);
  op.d_logits = {};
  ExpectLean(op);
}

// These miss 1.1, because less of the row stays on the chip. The bounds keep them from worsening.
TEST_F(CudaTrafficTest, CrossEntropyRereadsMoreWithLessSharedMemory) {
  for (const auto& [compute_capability, most] : {std::pair(80, 1.16), std::pair(86, 1.22)}) {
    const emulator::ScopedHardware hardware({.compute_capability = compute_capability});
    ExpectLean(InPlaceCrossEntropy(1, 262144), most);
  }
}

}  // namespace
}  // namespace lapidary::testing
