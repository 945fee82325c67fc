#pragma once

namespace lapidary {

// An additive mask hides a key with this or less. Masks are often made of -1e9 or the lowest float,
// and beside those, fp32 cannot hold the log_sum_exp of a row that has nothing else.
inline constexpr float kHidingBias = -1e6F;

}  // namespace lapidary
