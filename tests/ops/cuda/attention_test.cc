#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <string>
#include <vector>

#include "ops/context.h"
#include "ops/cuda/backend.h"
#include "tests/ops/op_maker.h"
#include "tests/support/cuda/emulator.h"
#include "tests/support/op_comparison.h"
#include "tests/support/op_runner.h"
#include "util/format.h"

namespace lapidary::testing {
namespace {

using emulator::KernelCounts;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr Tolerance kTolerance = {.rounds_terms = true};

// Not those that prepare memory.
std::vector<KernelCounts> AttentionKernels(const std::function<void()>& work) {
  std::vector<KernelCounts> kernels = emulator::Count(work).kernels;
  std::erase_if(kernels, [](const KernelCounts& kernel) {
    return kernel.name.find("Flash") == std::string::npos &&
           kernel.name.find("Plain") == std::string::npos &&
           kernel.name.find("Fp8") == std::string::npos;
  });
  return kernels;
}

auto Named(const std::string& name) {
  return ::testing::Field(&KernelCounts::name, HasSubstr(name));
}

auto ArePlain() {
  return ElementsAre(Named("PlainForward"), Named("PlainQueryGradient"),
                     Named("PlainKeyGradients"));
}

// The forward kernel comes first, and d_query's last.
auto AreFlash(const std::string& last = "FlashQueryGradient") {
  return ::testing::AnyOf(
      ElementsAre(Named("FlashForward"), Named("Deltas"), Named("FlashKeyGradients"), Named(last)),
      ElementsAre(Named("FlashForward"), Named("Deltas"), Named("FlashKeyGradients"),
                  Named("SumOfHeads"), Named(last)));
}

// Forward and backward, each compared with the reference.
std::vector<KernelCounts> RunChecked(DType dtype, const AttentionForm& form,
                                     Layout layout = Layout::kAligned) {
  OpMaker make(dtype);
  const AttentionOp forward = make.Attention(form);
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  return AttentionKernels([&] {
    for (const AnyOp& op : {AnyOp(forward), AnyOp(make.Backward(forward))}) {
      EXPECT_TRUE(ResultsAgree(op, RunOp(*backend, op, layout), RunReference(op), kTolerance));
    }
  });
}

void ExpectNoBankConflicts(const std::vector<KernelCounts>& kernels) {
  for (const KernelCounts& kernel : kernels) {
    EXPECT_EQ(kernel.load_matrices_conflicts, 0) << kernel.name;
    EXPECT_EQ(kernel.other_shared_conflicts, 0) << kernel.name;
  }
}

struct FlashCase {
  DType dtype;
  int64_t head_size;
  int compute_capability = 90;
  int64_t value_size = head_size;
};

class CudaFlashTest : public ::testing::TestWithParam<FlashCase> {
 protected:
  static void Check(AttentionForm form, Layout layout = Layout::kAligned) {
    form.head_size = GetParam().head_size;
    form.value_size = GetParam().value_size;
    const std::vector<KernelCounts> kernels = RunChecked(GetParam().dtype, form, layout);
    EXPECT_THAT(kernels, AreFlash(form.states_longest ? "FlashQueryGradient" : "Recomputing"));
    ExpectNoBankConflicts(kernels);
  }

 private:
  emulator::ScopedHardware hardware_{
      {.compute_capability = GetParam().compute_capability, .multiprocessors = 2}};
};

TEST_P(CudaFlashTest, PackedSequencesWithAWindowAndACap) {
  Check({.queries = {141, 0, 5},
         .query_heads = 2,
         .kv_heads = 1,
         .window = 50,
         .softcap = 2,
         .score_deviation = 6});
}

TEST_P(CudaFlashTest, SevenProductsWhereTheLongestIsUnknown) {
  Check({.queries = {75, 0, 5},
         .keys = {70, 2, 9},
         .query_heads = 1,
         .kv_heads = 1,
         .window = 50,
         .softcap = 2,
         .states_longest = false});
}

// With so few keys, each query head has a block.
TEST_P(CudaFlashTest, OneKvHeadOnAnIdleGpu) {
  Check({.queries = {35, 6}, .query_heads = 3, .kv_heads = 1});
}

// Among them are queries that see no key, and keys that no query sees.
TEST_P(CudaFlashTest, GroupsOfHeadsWithUnequalQueriesAndKeys) {
  Check({.queries = {3, 40, 2, 0}, .keys = {100, 9, 0, 2}, .window = 33});
}

TEST_P(CudaFlashTest, CrossAttention) {
  Check({.queries = {70, 3, 2},
         .keys = {9, 75, 0},
         .query_heads = 1,
         .kv_heads = 1,
         .causal = false});
}

TEST_P(CudaFlashTest, ReachesARowPastElement2To31) {
  Check({.queries = {2, kFarRows - 2}, .query_heads = 2, .kv_heads = 1}, Layout::kFarApart);
}

INSTANTIATE_TEST_SUITE_P(
    Cuda, CudaFlashTest,
    ::testing::Values(FlashCase{DType::kBF16, 64}, FlashCase{DType::kF16, 64, 86},
                      FlashCase{DType::kBF16, 128, 86}, FlashCase{DType::kF16, 128, 80},
                      FlashCase{DType::kBF16, 192}, FlashCase{DType::kF16, 192, 86},
                      FlashCase{DType::kBF16, 192, 86, 128}, FlashCase{DType::kF16, 192, 90, 128},
                      FlashCase{DType::kBF16, 256}, FlashCase{DType::kF16, 256},
                      FlashCase{DType::kBF16, 256, 80}, FlashCase{DType::kF16, 256, 86},
                      FlashCase{DType::kBF16, 512}, FlashCase{DType::kF16, 512, 86},
                      // These fill up their tiles with zeros.
                      FlashCase{DType::kBF16, 80}, FlashCase{DType::kF16, 16, 90, 96},
                      FlashCase{DType::kBF16, 264, 80, 136}),
    [](const ::testing::TestParamInfo<FlashCase>& test) {
      return Format("{}_{}_{}_sm{}", Name(test.param.dtype), test.param.head_size,
                    test.param.value_size, test.param.compute_capability);
    });

// Each case hides just one corner of a warp's first tile: the top right of 32 or 64 keys, or the
// bottom left of 16 or 32 queries.
TEST(CudaAttentionTest, OneHiddenCornerIsEnoughForAMask) {
  for (const auto& [extra_keys, window] : {std::pair(30, 0), {62, 0}, {63, 78}, {63, 94}}) {
    SCOPED_TRACE(Format("{} more keys than queries, window {}", extra_keys, window));
    RunChecked(DType::kF16, {.queries = {33},
                             .keys = {33 + extra_keys},
                             .query_heads = 1,
                             .kv_heads = 1,
                             .head_size = 64,
                             .window = window});
  }
}

TEST(CudaAttentionTest, OtherTypesSizesAndAlignmentsTakeThePlainKernels) {
  for (const std::vector<KernelCounts>& kernels : {
           RunChecked(DType::kF32, {.queries = {9}, .head_size = 64}),
           RunChecked(DType::kBF16, {.queries = {9}, .head_size = 100}),
           RunChecked(DType::kBF16, {.queries = {9}, .head_size = 64, .dropout = 0.1}),
           RunChecked(DType::kBF16, {.queries = {9}, .head_size = 576, .value_size = 512}),
           RunChecked(DType::kBF16, {.queries = {9}, .head_size = 64}, Layout::kUnaligned),
       }) {
    EXPECT_THAT(kernels, ArePlain());
    ExpectNoBankConflicts(kernels);
  }
}

TEST(CudaAttentionTest, ALargeOpOnThePlainKernelsSaysWhyOnce) {
  const emulator::ScopedHardware hardware({.computes = false});
  const auto log_of = [](Backend& backend, DType dtype, const AttentionForm& form) {
    OpMaker make(dtype);
    ::testing::internal::CaptureStderr();
    RunOp(backend, make.Attention(form));
    return ::testing::internal::GetCapturedStderr();
  };
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  EXPECT_EQ(log_of(*backend, DType::kBF16, {.queries = {300}, .head_size = 96}), "");
  EXPECT_EQ(log_of(*backend, DType::kF32, {.queries = {300}, .head_size = 100}), "");
  EXPECT_EQ(log_of(*backend, DType::kBF16, {.queries = {30}, .head_size = 100}), "");
  EXPECT_THAT(log_of(*backend, DType::kBF16, {.queries = {300}, .head_size = 100}),
              HasSubstr("100 is not a multiple of 8"));
  EXPECT_EQ(log_of(*backend, DType::kBF16, {.queries = {300}, .head_size = 100}), "");
  EXPECT_THAT(log_of(*MakeCudaBackend(), DType::kF16, {.queries = {300}, .dropout = 0.1}),
              HasSubstr("it has dropout"));
  EXPECT_THAT(log_of(*MakeCudaBackend(), DType::kF16, {.queries = {300}, .head_size = 576}),
              HasSubstr("LAPIDARY_HEAD_SIZES"));
}

TEST(CudaAttentionTest, GpusAndBuildsWithoutTensorCoresTakeThePlainKernels) {
  for (const emulator::Hardware& machine :
       {{.compute_capability = 75}, {.code_capability = 75}, emulator::kGfx90a}) {
    const emulator::ScopedHardware hardware(machine);
    EXPECT_THAT(RunChecked(DType::kBF16, {.queries = {9}, .head_size = 64}), ArePlain());
  }
}

// 330 keys go round a row of 192 columns of dS.
TEST(CudaAttentionTest, StoredScoresOfAWindowShareTheirColumns) {
  for (const int64_t window : {2, 64}) {
    EXPECT_THAT(RunChecked(DType::kBF16, {.queries = {3, 300},
                                          .keys = {3, 330},
                                          .query_heads = 1,
                                          .kv_heads = 1,
                                          .head_size = 64,
                                          .window = window}),
                AreFlash());
  }
}

TEST(CudaAttentionTest, ScoresAboveTheBudgetAreMadeAgain) {
  const emulator::ScopedHardware hardware({.computes = false});
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  for (const int32_t tokens : {16384, 16448}) {
    const char* const last = tokens == 16384 ? "FlashQueryGradient" : "Recomputing";
    Context context(*backend, DType::kBF16, int64_t{2} << 30);
    const auto heads = [&] { return context.Allocate(DType::kBF16, tokens, 128); };
    const Matrix offsets = context.Upload(std::vector<int32_t>{0, tokens});
    const AttentionBackwardOp op = {
        .query = heads(),
        .key = heads(),
        .value = heads(),
        .query_offsets = offsets,
        .key_offsets = offsets,
        .output = heads(),
        .log_sum_exp = context.Allocate(DType::kF32, 2, tokens),
        .d_output = heads(),
        .d_query = heads(),
        .d_key = heads(),
        .d_value = heads(),
        .settings = {.query_heads = 2, .kv_heads = 2, .longest = tokens}};
    EXPECT_THAT(AttentionKernels([&] { context.Run(op); }).back(), Named(last));
  }
}

TEST(CudaAttentionTest, EachTilingThatCanBeAskedForIsRight) {
  std::set<std::string> names;
  for (const char* tiling : {"1", "2", "3"}) {
    setenv("LAPIDARY_TILING", tiling, /*replace=*/1);
    ::testing::internal::CaptureStderr();
    const std::vector<KernelCounts> kernels = RunChecked(
        DType::kBF16,
        {.queries = {141, 5}, .query_heads = 1, .kv_heads = 1, .head_size = 256, .window = 70});
    unsetenv("LAPIDARY_TILING");
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("tiles    dK and dV: 32 x "));
    ExpectNoBankConflicts(kernels);
    for (const KernelCounts& kernel : kernels) names.insert(kernel.name);
  }
  EXPECT_EQ(names.size(), 2 + 2 * 3);
}

// The reference rounds at the same points, so the usual tolerance holds.
TEST(CudaAttentionTest, Fp8TensorCoresRoundAsTheReferenceDoes) {
  for (const int capability : {89, 120}) {
    const emulator::ScopedHardware hardware({.compute_capability = capability});
    for (AttentionForm form : std::vector<AttentionForm>{
             {.queries = {101, 0, 5},
              .query_heads = 2,
              .kv_heads = 1,
              .window = 50,
              .softcap = 2,
              .score_deviation = 6},
             {.queries = {3, 40, 2, 0}, .keys = {70, 9, 0, 2}, .causal = capability == 89}}) {
      form.head_size = 128;
      form.fp8 = true;
      const std::vector<KernelCounts> kernels = RunChecked(DType::kBF16, form);
      EXPECT_THAT(kernels.back(), Named("Fp8Gradients"));
      ExpectNoBankConflicts(kernels);
    }
  }
}

// Each query gives its one key a weight of 1, so that key's d_value is the sum of d_output.
TEST(CudaAttentionTest, LongFp8SumsLoseNothingToTheTensorCores) {
  const emulator::ScopedHardware hardware({.compute_capability = 89, .truncates_fp8_sums = true});
  OpMaker make(DType::kBF16);
  const AttentionForm form = {.queries = {8192},
                              .keys = {1},
                              .query_heads = 1,
                              .kv_heads = 1,
                              .head_size = 128,
                              .causal = false,
                              .fp8 = true};
  AttentionBackwardOp op = make.Backward(make.Attention(form));
  op.d_output = make.Uniform(DType::kBF16, op.d_output.rows, op.d_output.cols, 0, 1);
  EXPECT_LT(
      RelativeError(RunOp(*MakeCudaBackend(), op).at("d_value"), RunReference(op).at("d_value")),
      4e-3);
}

TEST(CudaAttentionTest, Fp8NeedsItsTensorCoresAndCodeForThem) {
  for (const emulator::Hardware& machine :
       std::vector<emulator::Hardware>{{}, {.compute_capability = 89, .code_capability = 80}}) {
    const emulator::ScopedHardware hardware(machine);
    OpMaker make(DType::kBF16);
    const AttentionOp op = make.Attention({.queries = {5}, .head_size = 128, .fp8 = true});
    EXPECT_THAT(AttentionKernels([&] {
                  RunOp(*MakeCudaBackend(), op);
                  RunOp(*MakeCudaBackend(), make.Backward(op));
                }),
                AreFlash());
  }
}

TEST(CudaAttentionTest, OlderCodeOnANewerGpuKeepsToItsOwnSharedMemory) {
  const emulator::ScopedHardware hardware({.compute_capability = 90, .code_capability = 80});
  EXPECT_THAT(RunChecked(DType::kBF16, {.queries = {9}, .head_size = 256}), AreFlash());
}

TEST(CudaAttentionTest, Fp64IsRefused) {
  OpMaker make(DType::kF64);
  EXPECT_THAT([&] { RunOp(*MakeCudaBackend(), make.Attention({.queries = {2}})); },
              ::testing::ThrowsMessage<std::exception>(HasSubstr("not fp64")));
}

TEST(CudaAttentionTest, SlicesOfAFusedProjectionTakeTheFlashKernels) {
  constexpr int32_t kTokens = 5;
  constexpr int64_t kSize = 256;
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  Context context(*backend, DType::kBF16, 1 << 20);
  const Matrix qkv = context.Allocate(DType::kBF16, kTokens, 6 * kSize);
  const Matrix d_qkv = context.AllocateLike(qkv);
  const Matrix output = context.Allocate(DType::kBF16, kTokens, 4 * kSize);
  const Matrix offsets = context.Upload(std::vector<int32_t>{0, kTokens});
  const AttentionBackwardOp op = {
      .query = qkv.Cols(0, 4 * kSize),
      .key = qkv.Cols(4 * kSize, kSize),
      .value = qkv.Cols(5 * kSize, kSize),
      .query_offsets = offsets,
      .key_offsets = offsets,
      .output = output,
      .log_sum_exp = context.Allocate(DType::kF32, 4, kTokens),
      .d_output = context.AllocateLike(output),
      .d_query = d_qkv.Cols(0, 4 * kSize),
      .d_key = d_qkv.Cols(4 * kSize, kSize),
      .d_value = d_qkv.Cols(5 * kSize, kSize),
      .settings = {.query_heads = 4, .window = 512, .longest = kTokens}};
  const std::vector<KernelCounts> kernels = AttentionKernels([&] {
    context.Run(FillOp{.output = qkv, .value = 1});
    context.Run(FillOp{.output = op.d_output, .value = 1});
    context.Run(op.forward());
    context.Run(op);
  });
  EXPECT_THAT(kernels, AreFlash());
}

TEST(CudaAttentionTest, RunsRepeatBitForBit) {
  OpMaker make(DType::kBF16);
  const AttentionOp forward =
      make.Attention({.queries = {70}, .query_heads = 2, .kv_heads = 1, .head_size = 256});
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  for (const AnyOp& op : {AnyOp(forward), AnyOp(make.Backward(forward))}) {
    EXPECT_TRUE(RunOp(*backend, op) == RunOp(*backend, op)) << NameOf(op);
  }
}

// The mma instructions that one product takes over the squares of `side` queries and keys, counted
// from each sequence's start, in which some query sees some key.
double MmaOfOneProduct(const AttentionForm& form, int64_t side) {
  int64_t squares = 0;
  for (const int64_t length : form.queries) {
    std::set<std::pair<int64_t, int64_t>> live;
    for (int64_t query = 0; query < length; ++query) {
      for (int64_t key = 0; key <= query; ++key) {
        if (form.window == 0 || query - key < form.window) live.emplace(query / side, key / side);
      }
    }
    squares += std::ssize(live);
  }
  return static_cast<double>(form.query_heads * squares * side * side * form.head_size) /
         (16 * 8 * 16);
}

// Forward has 2 products, and backward 5.
void ExpectLittleWaste(AttentionForm form, int64_t side) {
  form.query_heads = form.kv_heads = 1;
  form.head_size = 256;
  const std::vector<KernelCounts> kernels = RunChecked(DType::kBF16, form);
  ASSERT_THAT(kernels, AreFlash());
  ExpectNoBankConflicts(kernels);

  const auto forward = static_cast<double>(kernels[0].mma);
  const auto backward = static_cast<double>(kernels[2].mma + kernels[3].mma);
  const double product = MmaOfOneProduct(form, side);
  EXPECT_LE(forward, 1.25 * 2 * product);
  EXPECT_LE(backward, 1.25 * 5 * product);
  EXPECT_GE(forward, 2 * MmaOfOneProduct(form, 1));
  EXPECT_GE(backward, 5 * MmaOfOneProduct(form, 1));
  ::testing::Test::RecordProperty(
      "mma_over_need",
      Format("forward {:.3f}, backward {:.3f}", forward / (2 * product), backward / (5 * product)));

  // All but the statistics leave in 16-byte stores.
  for (const KernelCounts& kernel : kernels) {
    EXPECT_GT(kernel.bytes_in_16s, 0.9 * (kernel.bytes_read + kernel.bytes_written)) << kernel.name;
  }
}

// Long sequences meet the bound even in squares of 16, the least that a tensor core can skip.
TEST(CudaAttentionTest, CausalWastesLittle) { ExpectLittleWaste({.queries = {320}}, 16); }

TEST(CudaAttentionTest, WindowWastesLittle) {
  ExpectLittleWaste({.queries = {512}, .window = 256}, 16);
}

// Short ones meet it in the kernels' own tiles.
TEST(CudaAttentionTest, PackingWastesLittle) {
  ExpectLittleWaste({.queries = {150, 0, 7, 100, 64}}, 64);
}

}  // namespace
}  // namespace lapidary::testing
