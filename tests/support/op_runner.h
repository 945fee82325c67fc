#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ops/backend.h"
#include "util/integer.h"

// Runs an op whose operands lie on the host on any back end, through its Operands() table.
namespace lapidary::testing {

struct OperandRef {
  std::string_view name;
  Matrix* matrix;
  Access access;
};

std::string_view NameOf(const AnyOp& op);
// Those that are present.
std::vector<OperandRef> OperandsOf(AnyOp& op);
// The name, and each operand's shape and type.
std::string Describe(AnyOp op);

// How operands lie on the device.
enum class Layout : uint8_t {
  kDense,      // As the arena gives them.
  kAligned,    // Slices that start each row on a multiple of 16 elements, as of a fused QKV.
  kUnaligned,  // Slices with an odd start and an odd stride.
  kFarApart,   // At most kFarRows rows, of which the last starts past element 2^31.
};
constexpr int64_t kFarRows = 9;

// The address space that kFarApart takes. It touches a page for each row.
constexpr int64_t FarApartBytes(DType dtype) {
  constexpr int64_t kUnit =
      int64_t{128} * 9 * 17;  // Rows then hold whole blocks of 18 or 34 bytes.
  return kFarRows * RoundUp((int64_t{1} << 31) / (kFarRows - 1) + 4096, kUnit) *
         SizeOf(Wide(dtype));
}

// The elements of each written operand, row after row.
using Results = std::map<std::string_view, std::vector<double>>;

// Leaves the host's operands as they are; two that are one on the host are one on the device. The
// workspace and whatever the op overwrites start as NaN. Throws if the op changes an input, or
// anything around an operand or after the workspace.
Results RunOp(Backend& backend, AnyOp op, Layout layout = Layout::kDense);

// The same on the reference back end, with every floating operand widened to fp64.
Results RunReference(AnyOp op);

std::vector<double> ValuesOf(const Matrix& host);

}  // namespace lapidary::testing
