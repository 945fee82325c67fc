#include "backprop/formats/compressor.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace lapidary {
namespace {

constexpr int64_t kBandElements = 1 << 20;

}  // namespace

// Half the arena is for a band, and the rest is ample for the sums' workspace.
Compressor::Compressor(Backend& backend)
    : context_(backend, Wide(backend.Traits().preferred_dtype),
               2 * kBandElements * SizeOf(Wide(backend.Traits().preferred_dtype))),
      squares_(context_.Upload(std::vector<double>(2))) {}

void Compressor::Upload(const Matrix& host, const Matrix& device) {
  const int64_t band_rows = std::max<int64_t>(1, kBandElements / host.cols);
  for (int64_t first = 0; first < host.rows; first += band_rows) {
    const Arena::Scope scope(context_.arena());
    const int64_t rows = std::min(band_rows, host.rows - first);
    const Matrix band = context_.arena().Allocate(context_.wide(), rows, host.cols);
    context_.Upload(host.Rows(first, rows), band);
    context_.Run(SumOp{.input = band, .total = squares_.Cols(0, 1), .squares = true});
    context_.Run(CompressOp{.input = band, .output = device.Rows(first, rows), .error = band});
    context_.Run(SumOp{.input = band, .total = squares_.Cols(1, 1), .squares = true});
  }
}

double Compressor::RelativeError() {
  const std::vector<double> squares = context_.Download<double>(squares_);
  return squares[0] == 0 ? 0 : std::sqrt(squares[1] / squares[0]);
}

}  // namespace lapidary
