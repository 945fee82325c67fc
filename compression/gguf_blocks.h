#pragma once

#include <cstddef>
#include <span>

#include "util/dtype.h"

// The block types of published GGUF files that no device computes with. d and m are fp16, and
// low(x) and high(x) are a byte's halves.
//   q4_1  d m q[16]              Element e has n = low(q[e]) below 16, and then high(q[e - 16]).
//   q5_0  d h[4] q[16]           Bit e of h adds 16 to n. q5_0 is d (n - 16), and the other two are
//   q5_1  d m h[4] q[16]         d n + m.
//   q4_k  d m s[12] q[128]       Eight groups of 32, each with a 6-bit scale a and offset b from s.
//   q5_k  d m s[12] h[32] q[128] The value is d a n - m b.
//   q6_k  q[128] h[64] s[16] d   Sixteen groups of 16, each with an int8 scale. It is d s (n - 32).
namespace lapidary {

// `values` are whole blocks.
void DecodeGgufBlocks(DType dtype, const std::byte* blocks, std::span<float> values);

}  // namespace lapidary
