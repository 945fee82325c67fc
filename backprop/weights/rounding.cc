#include "backprop/weights/rounding.h"

#include <algorithm>

namespace lapidary {
namespace {

int64_t BandRows(const Matrix& matrix) { return std::max<int64_t>(1, (1 << 20) / matrix.cols); }

}  // namespace

HostMatrix Rounding::Encode(Context& context, const Matrix& rows) const {
  HostMatrix host(dtype, rows.rows, rows.cols);
  for (int64_t first = 0; first < rows.rows; first += BandRows(rows)) {
    const Arena::Scope scope(context.arena());
    const int64_t count = std::min(BandRows(rows), rows.rows - first);
    // Not every device has fp16, to which the download rounds instead.
    Matrix band =
        context.arena().Allocate(dtype == DType::kBF16 ? dtype : rows.dtype, count, rows.cols);
    context.Run(ConvertOp{.input = rows.Rows(first, count), .output = band, .scale = factor});
    if (IsBlock(dtype)) {
      const Matrix blocks = context.arena().Allocate(dtype, count, rows.cols);
      context.Run(CompressOp{.input = band, .output = blocks});
      band = blocks;
    }
    context.Download(band, host.view().Rows(first, count));
  }
  return host;
}

void Rounding::Apply(Context& context, const Matrix& weight) const {
  for (int64_t first = 0; first < weight.rows; first += BandRows(weight)) {
    const Matrix rows = weight.Rows(first, std::min(BandRows(weight), weight.rows - first));
    const HostMatrix stored = Encode(context, rows);
    if (context.planning() || dtype == weight.dtype) return;
    context.Upload(stored.view(), rows);
    context.Run(ConvertOp{.input = rows, .output = rows, .scale = 1 / factor});
  }
}

}  // namespace lapidary
