#include <array>
#include <cmath>

#include "ops/context.h"
#include "ops/cuda/backend.h"
#include "ops/cuda/blas.h"
#include "tests/ops/fixture.h"
#include "tests/support/cuda/cublas.h"
#include "tests/support/cuda/emulator.h"
#include "tests/support/matchers.h"

namespace lapidary::testing {
namespace {

using emulator::ScopedBlas;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const emulator::BlasCounts& Counts() { return emulator::CurrentBlasCounts(); }

class CudaMatmulTest : public ::testing::Test {
 protected:
  MatmulOp Make(const MatmulForm& form, int64_t biases = 0) {
    MatmulOp op = maker_.Matmul(form);
    if (biases > 0) op.bias = maker_.Uniform(op.c.dtype, 1, biases);
    return op;
  }

  void Check(const MatmulOp& op, Layout layout = Layout::kDense) {
    const int64_t epilogues = Counts().epilogues;
    const Results actual = RunOp(*backend_, op, layout);
    EXPECT_TRUE(ResultsAgree(op, actual, RunReference(op),
                             {.least_rms = std::sqrt(static_cast<double>(op.depth())) / 3,
                              .rounds_terms = Counts().epilogues > epilogues}));
  }

  // a [[5, 6], [7, 8]], where a's rows are written as [1, 2], then [3, 4], `stride` apart.
  std::vector<float> MultiplyWithStride(int64_t stride) {
    Context context(*backend_, DType::kF32, stride * SizeOf(DType::kF32) + 1024);
    const Matrix a = {.data = context.Allocate(DType::kF32, 1, stride + 2).data,
                      .rows = 2,
                      .cols = 2,
                      .stride = stride};
    const Matrix b = context.AllocateLike(a);
    const Matrix c = context.AllocateLike(a);
    context.Upload(maker_.Values(DType::kF32, 2, {1, 2, 3, 4}), a);
    context.Upload(maker_.Values(DType::kF32, 2, {5, 6, 7, 8}), b);
    backend_->Execute(MatmulOp{.a = a, .b = b, .c = c}, {});
    return context.Download<float>(c);
  }

  Backend& backend() { return *backend_; }

 private:
  ScopedBlas blas_;
  OpMaker maker_{DType::kBF16};
  std::unique_ptr<Backend> backend_ = MakeCudaBackend();
};

TEST_F(CudaMatmulTest, ALinearLayerRunsInTheLibraryAlone) {
  const emulator::Counts work = emulator::Count([&] {
    Check(Make({.m = 24, .n = 16, .k = 32, .transpose_b = true}, 16));
    Check(Make({.m = 24, .n = 32, .k = 16}));
    Check(Make({.m = 16, .n = 32, .k = 24, .transpose_a = true, .accumulate = true, .wide = true}));
  });
  EXPECT_EQ(Counts().products, 3);
  EXPECT_EQ(Counts().epilogues, 1);
  EXPECT_TRUE(work.kernels.empty());
}

TEST_F(CudaMatmulTest, OneBiasValueGoesThroughTheEpilogueToo) {
  Check(Make({.m = 5, .n = 70, .k = 8}, 1));
  EXPECT_EQ(Counts().epilogues, 1);
}

// In three parts, it is wrong only if they are unequal and the smaller are a multiple of 8.
TEST_F(CudaMatmulTest, Algorithm66SplitsOnlyWhereItIsRight) {
  for (const auto [depth, splits] : {std::pair(97, 0), {98, 0}, {96, 1}, {99, 1}, {100, 1}}) {
    const ScopedBlas blas;
    Check(Make({.m = 5, .n = 7, .k = depth, .wide = true}));
    EXPECT_EQ(Counts().split_products, splits) << depth;
    EXPECT_EQ(Counts().products, 1);
  }
}

TEST_F(CudaMatmulTest, ABatchIsOneProduct) {
  MatmulOp op = Make({.m = 10, .n = 32, .k = 16, .transpose_b = true, .accumulate = true});
  op.b = Make({.m = 32, .k = 8}).a;
  op.batch = 2;
  op.abreast = {.a = true, .c = true};
  Check(op);
  EXPECT_EQ(Counts().products, 1);
  const ScopedBlas blas({.offers_nothing = true});
  Check(op);
}

TEST_F(CudaMatmulTest, AsksAgainWhenEveryCandidateSplitsWrongly) {
  const ScopedBlas blas({.offers_only_splits = true});
  Check(Make({.m = 5, .n = 7, .k = 97}));
  EXPECT_EQ(Counts().queries, 2);
  EXPECT_EQ(Counts().products, 1);
}

TEST_F(CudaMatmulTest, PartialSumsAreNeverKeptInBf16) {
  Check(Make({.m = 9, .n = 11, .k = 1000}));
  EXPECT_EQ(Counts().products, 1);
}

TEST_F(CudaMatmulTest, SkipsResultsWhoseStateIsAFailure) {
  const ScopedBlas blas({.offers_failures = true});
  Check(Make({.m = 5, .n = 7, .k = 8}));
  EXPECT_EQ(Counts().products, 1);
}

TEST_F(CudaMatmulTest, AStrideWhoseBytesOverflowInt32StaysOutOfTheLibrary) {
  EXPECT_THAT(MultiplyWithStride((1 << 29) - 1), ElementsAre(19, 22, 43, 50));
  EXPECT_EQ(Counts().products, 1);
  EXPECT_THAT(MultiplyWithStride(1 << 29), ElementsAre(19, 22, 43, 50));
  EXPECT_EQ(Counts().products, 1);
}

TEST_F(CudaMatmulTest, OverlappingRowsStayOutOfTheLibrary) {
  EXPECT_THAT(MultiplyWithStride(0), ElementsAre(43, 50, 43, 50));
  EXPECT_THAT(MultiplyWithStride(1), ElementsAre(26, 30, 43, 50));
  EXPECT_EQ(Counts().queries, 0);
}

TEST_F(CudaMatmulTest, DimensionsOfZeroAndOneStayOutOfTheLibrary) {
  for (const auto [m, n, k] :
       {std::array{1, 7, 8}, {5, 1, 8}, {5, 7, 1}, {0, 7, 8}, {5, 0, 8}, {5, 7, 0}}) {
    Check(Make({.m = m, .n = n, .k = k}, n));
  }
  EXPECT_EQ(Counts().queries, 0);
}

TEST_F(CudaMatmulTest, RefusesUnlistedTypesAndMisalignedElements) {
  const Buffer memory = backend().Allocate(1024);
  const auto matrix = [&](DType dtype, int64_t offset, int64_t rows = 2) {
    return Matrix::Dense(memory.get() + offset, dtype, rows, 2);
  };
  const auto execute = [&](const MatmulOp& op) { return [&, op] { backend().Execute(op, {}); }; };
  const Matrix narrow = matrix(DType::kBF16, 0);
  const Matrix wide = matrix(DType::kF32, 256);
  const Matrix output = matrix(DType::kBF16, 512);
  for (const MatmulOp& op :
       {MatmulOp{.a = wide, .b = narrow, .c = matrix(DType::kF32, 512)},
        MatmulOp{.a = wide, .b = wide, .c = output},
        MatmulOp{.a = narrow, .b = narrow, .bias = matrix(DType::kF32, 256, 1), .c = output}}) {
    EXPECT_THAT(execute(op), FailsWith("does not take the types"));
  }
  EXPECT_THAT(execute({.a = matrix(DType::kBF16, 1), .b = narrow, .c = output}),
              FailsWith("not aligned to its element"));
}

TEST_F(CudaMatmulTest, WithoutTheEpilogueTheBiasIsAKernelAndRoundsOnce) {
  const ScopedBlas blas({.has_epilogue = false});
  Check(Make({.m = 9, .n = 33, .k = 8}, 33));
  Check(Make({.m = 9, .n = 33, .k = 8}, 1));
  Check(Make({.m = 9, .n = 33, .k = 8, .accumulate = true, .wide = true}, 33));
  EXPECT_EQ(Counts().products, 3);
  Check(Make({.m = 9, .n = 33, .k = 8, .accumulate = true}, 33));
  EXPECT_EQ(Counts().products, 3);
}

TEST_F(CudaMatmulTest, OurOwnKernelServesWhenNothingIsOffered) {
  const ScopedBlas blas({.offers_nothing = true});
  for (unsigned options = 0; options < 16; ++options) {
    Check(Make({.m = 9,
                .n = 11,
                .k = 19,
                .transpose_a = (options & 1U) != 0,
                .transpose_b = (options & 2U) != 0,
                .accumulate = (options & 4U) != 0,
                .wide = (options & 8U) != 0},
               std::array{0, 1, 11}[options % 3]),
          Layout::kUnaligned);
  }
  Check(Make({.m = 67, .n = 130, .k = 35}, 130));
  EXPECT_EQ(Counts().products, 0);
}

TEST_F(CudaMatmulTest, OurOwnKernelServesWhenTheOfferIsWithdrawn) {
  const ScopedBlas blas({.refuses_to_multiply = true});
  Check(Make({.m = 5, .n = 7, .k = 8, .accumulate = true, .wide = true}, 7));
  EXPECT_EQ(Counts().products, 0);
}

TEST_F(CudaMatmulTest, DecodingReadsTheWeightsOnceInWholePackets) {
  constexpr int64_t kOutputs = 10;
  constexpr int64_t kInputs = 1152;
  const MatmulOp op = Make({.m = 1, .n = kOutputs, .k = kInputs, .transpose_b = true});
  const emulator::Counts work = emulator::Count([&] { Check(op); });
  ASSERT_EQ(work.kernels.size(), 1);
  // The row of inputs, which the cache keeps, is read along with each row of weights.
  EXPECT_EQ(work.kernels[0].bytes_read, 2 * op.b.bytes());
  EXPECT_EQ(work.kernels[0].bytes_in_16s, work.kernels[0].bytes_read);
}

TEST_F(CudaMatmulTest, APlanServesEveryProductOfItsShapeAndAlignment) {
  Check(Make({.m = 5, .n = 7, .k = 8}, 7));
  Check(Make({.m = 5, .n = 7, .k = 8, .accumulate = true}, 7));
  EXPECT_EQ(Counts().queries, 1);

  // Only the addresses differ.
  const Buffer memory = backend().Allocate(8192);
  backend().Upload(std::vector<std::byte>(8192), memory.get());
  const auto run = [&](std::array<int64_t, 4> offsets) {
    const auto at = [&](int64_t operand, int64_t rows) {
      return Matrix::Dense(memory.get() + 2048 * operand + offsets[operand], DType::kBF16, rows, 8);
    };
    backend().Execute(MatmulOp{.a = at(0, 8), .b = at(1, 8), .bias = at(2, 1), .c = at(3, 8)}, {});
  };
  run({0, 0, 0, 0});
  run({256, 512, 256, 16});
  EXPECT_EQ(Counts().queries, 2);
  for (const int operand : {0, 1, 2, 3}) {
    std::array<int64_t, 4> offsets = {};
    offsets[operand] = 2;
    run(offsets);
    EXPECT_EQ(Counts().queries, 3 + operand);
  }
}

TEST_F(CudaMatmulTest, ACachedPlanTakesEachProductsOwnBias) {
  Context context(backend(), DType::kF32, 4096);
  const Matrix zeros = Matrix::Dense(context.Upload(std::vector<float>(4)).data, DType::kF32, 2, 2);
  const Matrix c = context.AllocateLike(zeros);
  for (const float bias : {1.0F, 2.0F}) {
    context.Run(MatmulOp{.a = zeros, .b = zeros, .bias = context.Upload<float>({bias, 0}), .c = c});
    EXPECT_THAT(context.Download<float>(c), ElementsAre(bias, 0, bias, 0));
  }
  EXPECT_EQ(Counts().queries, 1);
}

TEST(CudaBlasTest, PlansAreBoundedAndNoneLeaks) {
  constexpr int64_t kPlans = cuda::Blas::kMaxPlans;
  constexpr int64_t kDescriptorsEach = 4;
  {
    const std::unique_ptr<Backend> backend = MakeCudaBackend();
    Context context(*backend, DType::kF32, 1 << 20);
    const Matrix tokens = context.Upload(std::vector<float>(4 * kPlans));
    const Matrix c = context.Allocate(DType::kF32, 2, 2);
    for (int64_t count = 2; count < kPlans + 10; ++count) {
      const Matrix x = Matrix::Dense(tokens.data, DType::kF32, count, 2);
      context.Run(MatmulOp{.a = x, .b = x, .c = c, .transpose_a = true});
      ASSERT_LE(emulator::LiveBlasObjects(), 1 + kDescriptorsEach * kPlans);
    }
  }
  EXPECT_EQ(emulator::LiveBlasObjects(), 0);
}

TEST(CudaBlasTest, TheWorkspaceSuitsTheArchitecture) {
  for (const auto [capability, bytes] : {std::array{80, 4 << 20}, {90, 32 << 20}}) {
    const emulator::ScopedHardware hardware({.compute_capability = capability});
    OpMaker make(DType::kBF16);
    RunOp(*MakeCudaBackend(), make.Matmul({.m = 2, .n = 2, .k = 2}));
    EXPECT_EQ(Counts().workspace_bytes, bytes);
  }
}

// As a head's three products with 1,029 entries, whose logits are padded.
TEST(CudaBlasTest, TheRaggedEndOfALargeProductIsSplitOff) {
  const emulator::ScopedHardware hardware({.multiprocessors = 1});
  const ScopedBlas blas;
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  OpMaker make(DType::kBF16);
  for (const MatmulForm& form : std::vector<MatmulForm>{
           {.m = 40, .n = 1029, .k = 32, .transpose_b = true},
           {.m = 40, .n = 32, .k = 1029},
           {.m = 40, .n = 32, .k = 1029, .accumulate = true},
           {.m = 1029, .n = 32, .k = 40, .transpose_a = true, .accumulate = true, .wide = true}}) {
    MatmulOp op = make.Matmul(form);
    op.scale = 0.5;
    EXPECT_TRUE(ResultsAgree(op, RunOp(*backend, op, Layout::kAligned), RunReference(op),
                             {.least_rms = 1}));
  }
  EXPECT_EQ(Counts().products, 8);
  EXPECT_EQ(Counts().largest_misaligned, 40 * 32 * 5);

  ::testing::internal::CaptureStderr();
  RunOp(*backend, make.Matmul({.m = 40, .n = 32, .k = 1029}), Layout::kDense);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              HasSubstr("bf16[40, 1029] (stride 1029) x"));
}

TEST(CudaBlasTest, ThePeakIsTimedOnVariedInputs) {
  const ScopedBlas blas;
  EXPECT_GT(MakeCudaBackend()->MeasurePeakFlops(DType::kBF16), 0);
  EXPECT_GT(Counts().products, 1);
  EXPECT_EQ(Counts().varied_products, Counts().products);
}

TEST(CudaBlasTest, ALargeProductWithoutTheLibraryIsReportedOnce) {
  const emulator::ScopedHardware hardware({.multiprocessors = 1});
  const ScopedBlas blas({.offers_nothing = true});
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  OpMaker make(DType::kBF16);
  const auto log_of = [&](int64_t depth) {
    ::testing::internal::CaptureStderr();
    RunOp(*backend, make.Matmul({.m = 64, .n = 64, .k = depth, .transpose_b = true}));
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(log_of(8), "");
  EXPECT_THAT(log_of(256), HasSubstr("x bf16[64, 256]^T (stride 256) -> bf16"));
  EXPECT_EQ(log_of(256), "");
}

}  // namespace
}  // namespace lapidary::testing
