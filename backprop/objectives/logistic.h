#pragma once

#include <algorithm>
#include <cmath>

namespace lapidary {

// log(1 + e^z), which is also -log Sigmoid(-z).
inline double Softplus(double z) { return std::max(z, 0.0) + std::log1p(std::exp(-std::abs(z))); }

// 1 / (1 + e^-z)
inline double Sigmoid(double z) { return std::exp(-Softplus(-z)); }

}  // namespace lapidary
