#include <set>
#include <utility>

#include "ops/context.h"
#include "tests/ops/fixture.h"
#include "util/error.h"

namespace lapidary::testing {
namespace {

using BackendTest = OpTest;

// `op`, with every dimension of `from` elements changed to `to`. Only its shapes mean anything.
AnyOp Resized(AnyOp op, int64_t from, int64_t to) {
  for (const auto& [name, matrix, access] : OperandsOf(op)) {
    if (matrix->rows == from) matrix->rows = to;
    if (matrix->cols == from) matrix->stride = matrix->cols = to;
  }
  return op;
}

void ExpectWorkspaceNeverShrinks(const Backend& backend, const AnyOp& op, int64_t dimension) {
  int64_t previous = 0;
  for (int64_t size = 1; size < 100000; size += 1 + size / 300) {
    const int64_t bytes = backend.WorkspaceBytes(Resized(op, dimension, size));
    ASSERT_GE(bytes, previous) << Describe(Resized(op, dimension, size));
    previous = bytes;
  }
}

TEST(EveryOpTest, LeavesNoKindOut) {
  std::set<size_t> kinds;
  for (const AnyOp& op : OpMaker(DType::kF32).EveryOp(7, 6)) kinds.insert(op.index());
  EXPECT_EQ(kinds.size(), std::variant_size_v<AnyOp>);
}

TEST_P(BackendTest, DescribesItself) {
  const DeviceTraits traits = backend().Traits();
  EXPECT_NE(traits.description, "");
  EXPECT_GT(traits.head_chunk_rows, 0);
  EXPECT_GT(traits.head_slice_entries, 0);
  EXPECT_GT(traits.micro_batch_tokens, 0);
  EXPECT_GT(backend().AvailableMemory(), 0);
}

TEST_P(BackendTest, AllocationsAreAlignedAndNeverNull) {
  for (const int64_t bytes : {0, 1, 1000}) {
    const Buffer buffer = backend().Allocate(bytes);
    EXPECT_NE(buffer, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.get()) % Arena::kAlignment, 0);
  }
}

TEST_P(BackendTest, EveryOpReachesARowPastElement2To31) {
  try {
    backend().Allocate(FarApartBytes(dtype()) + (1 << 26));
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  for (const AnyOp& op : make().EveryOp(kFarRows, 6)) {
    if (std::holds_alternative<CountUpdateOp>(op)) continue;  // It has no rows.
    EXPECT_TRUE(
        ResultsAgree(op, RunOp(backend(), op, Layout::kFarApart), RunReference(op),
                     {.rounds_terms = NameOf(op).starts_with("Attention") || RoundsTwice(op)}));
  }
}

// A copy of each operand in the context's memory.
AnyOp Uploaded(Context& context, AnyOp op) {
  for (const auto& [name, matrix, access] : OperandsOf(op)) {
    const Matrix host = std::exchange(*matrix, context.AllocateLike(*matrix));
    context.Upload(host, *matrix);
  }
  return op;
}

TEST_P(BackendTest, OpsThatRunTogetherGiveTheBitsOfEachAlone) {
  // The third takes several turns of several blocks on a GPU.
  std::vector<std::vector<AnyOp>> by_kind;
  for (const auto [rows, width] : {Shape{3, 6}, {1, 2}, {70, 136}, {5, 8}}) {
    const std::vector<AnyOp> ops = make().EveryOp(rows, width);
    by_kind.resize(ops.size());
    for (size_t kind = 0; kind < ops.size(); ++kind) by_kind[kind].push_back(ops[kind]);
  }
  for (const std::vector<AnyOp>& ops : by_kind) {
    const std::string_view name = NameOf(ops[0]);
    if (name.starts_with("Attention") || name == "Matmul") continue;  // Slow, and never shared.
    Context context(backend(), dtype(), 32 << 20);
    std::vector<AnyOp> on_device;
    on_device.reserve(ops.size());
    for (const AnyOp& op : ops) on_device.push_back(Uploaded(context, op));
    context.RunTogether(on_device);
    for (size_t index = 0; index < ops.size(); ++index) {
      const Results alone = Compute(ops[index]);
      for (const auto& [operand, matrix, access] : OperandsOf(on_device[index])) {
        if (access == Access::kRead) continue;
        EXPECT_TRUE(context.Download<double>(*matrix) == alone.at(operand))
            << name << " " << operand << " " << index;
      }
    }
  }
}

TEST_P(BackendTest, WorkspaceNeverShrinksAsRowsOrSequencesGrow) {
  constexpr int64_t kRows = 7;
  constexpr int64_t kOffsets = 3;
  ThreadPool pool(5);
  const std::unique_ptr<Backend> threaded = GetParam().make(pool);
  for (const int64_t width : {6, 256, 1152}) {
    for (const AnyOp& op : make().EveryOp(kRows, width)) {
      ExpectWorkspaceNeverShrinks(*threaded, op, kRows);
      if (!NameOf(op).starts_with("Attention")) continue;
      ExpectWorkspaceNeverShrinks(*threaded, Resized(op, kRows, 4099), kOffsets);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, BackendTest, ::testing::ValuesIn(EveryDevice()), TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
