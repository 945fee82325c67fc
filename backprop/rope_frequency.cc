#include "backprop/rope_frequency.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lapidary {

double RopeFrequency(const RopeConfig& rope, int64_t pair, int64_t pairs) {
  const double plain =
      std::pow(rope.theta, -static_cast<double>(pair) / static_cast<double>(pairs));
  const double scaled = plain / rope.scaling;
  if (!rope.ramp) return scaled;
  const auto& [positions, low_turns, high_turns] = *rope.ramp;
  const double turns = static_cast<double>(positions) * plain / (2 * std::numbers::pi);
  return std::lerp(scaled, plain,
                   std::clamp((turns - low_turns) / (high_turns - low_turns), 0.0, 1.0));
}

}  // namespace lapidary
