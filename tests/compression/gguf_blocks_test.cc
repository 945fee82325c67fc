#include <gmock/gmock.h>

#include <cstring>
#include <set>

#include "compression/convert.h"
#include "tests/support/files.h"
#include "util/host_matrix.h"
#include "util/io/gguf.h"

namespace lapidary::testing {
namespace {

// scripts/fixtures/make_gguf_fixture.py had that package decode random blocks.
TEST(GgufBlocksTest, DecodeAsInTheGgufPackage) {
  const GgufFile file(SourcePath("tests/fixtures/blocks.gguf"));
  std::set<DType> seen;
  for (const auto& [name, blocks] : file.tensors()) {
    if (IsFloat(blocks.dtype)) continue;
    seen.insert(blocks.dtype);
    const HostMatrix ours(DType::kF32, blocks.rows, blocks.cols);
    ConvertOnHost(blocks, ours.view());
    const Matrix& theirs = file.tensors().at(name + ".decoded");
    ASSERT_EQ(theirs.bytes(), ours.view().bytes());
    EXPECT_EQ(std::memcmp(theirs.data, ours.view().data, theirs.bytes()), 0) << name;
  }
  using enum DType;
  EXPECT_THAT(seen, ::testing::ElementsAre(kQ8_0, kQ4_0, kQ4_1, kQ5_0, kQ5_1, kQ4_K, kQ5_K, kQ6_K));
}

}  // namespace
}  // namespace lapidary::testing
