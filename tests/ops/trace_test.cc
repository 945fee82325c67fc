#include "ops/trace.h"

#include <gmock/gmock.h>

#include "tests/ops/op_maker.h"
#include "tests/support/op_runner.h"
#include "util/format.h"

namespace lapidary::testing {
namespace {

using ::testing::HasSubstr;

TEST(TraceTest, ShowsEveryOperandAndTheSettings) {
  OpMaker make(DType::kBF16);
  for (AnyOp op : make.EveryOp(7, 6)) {
    for (const auto& [name, matrix, access] : OperandsOf(op)) {
      EXPECT_THAT(TraceLine(op), HasSubstr(Format(" {}={}[{},{}]", name, Name(matrix->dtype),
                                                  matrix->rows, matrix->cols)));
    }
  }
  const std::string line =
      TraceLine(make.Attention({.queries = {3}, .window = 2, .dropout = 0.25}));
  EXPECT_THAT(line, HasSubstr(" window=2 causal=true rate=0.25"));
  EXPECT_THAT(TraceLine(make.Matmul({.transpose_b = true})), HasSubstr(" transpose_b=true"));
}

}  // namespace
}  // namespace lapidary::testing
