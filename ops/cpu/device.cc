#include "ops/cpu/device.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "util/error.h"

namespace lapidary::cpu {

#ifdef __SSE__
FlushDenormals::FlushDenormals() : saved_mode_(_mm_getcsr()) {
  _mm_setcsr(saved_mode_ | _MM_FLUSH_ZERO_ON);
}
FlushDenormals::~FlushDenormals() { _mm_setcsr(saved_mode_); }
#else
FlushDenormals::FlushDenormals() = default;
FlushDenormals::~FlushDenormals() = default;
#endif

void CheckIndices(std::string_view op, std::string_view name, const Matrix& indices,
                  int64_t bound) {
  for (int64_t place = 0; place < indices.cols; ++place) {
    const int32_t index = indices.Row<int32_t>(0)[place];
    Require(index >= 0 && index < bound, "{}: {}[{}] is {}, outside [0, {})", op, name, place,
            index, bound);
  }
}

void CheckOffsets(std::string_view op, std::string_view name, const Matrix& offsets, int64_t end) {
  const std::span values(offsets.Row<int32_t>(0), offsets.cols);
  Require(values.front() == 0 && values.back() == end && std::ranges::is_sorted(values),
          "{}: {} must rise from 0 to {}", op, name, end);
}

}  // namespace lapidary::cpu
