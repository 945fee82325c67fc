#include "backprop/weights/mapped_table.h"

#include <algorithm>

namespace lapidary {
namespace {

HostMatrix CopyOfRows(const MappedTable& table, std::span<const int32_t> ids) {
  // The system may map megabytes around each place that is read.
  constexpr int64_t kJumpsBetweenReleases = 32;
  const Matrix& rows = table.rows;
  HostMatrix copy(rows.dtype, std::ssize(ids), rows.cols);
  int64_t jumps = 0;
  for (int64_t index = 0; index < std::ssize(ids); ++index) {
    if (ids[index] >= rows.rows) continue;
    if (index > 0 && ids[index] != ids[index - 1] + 1 && ++jumps % kJumpsBetweenReleases == 0)
      table.release();
    std::copy_n(rows.Address(ids[index], 0), BytesOf(rows.dtype, rows.cols),
                copy.view().Address(index, 0));
  }
  table.release();
  return copy;
}

}  // namespace

void MappedTable::Gather(Context& context, std::span<const int32_t> ids,
                         const Matrix& output) const {
  if (!context.planning()) context.Upload(CopyOfRows(*this, ids).view(), output);
  if (rounding) rounding->Apply(context, output);
}

}  // namespace lapidary
