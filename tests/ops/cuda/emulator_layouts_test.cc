// The emulator's fragments against the layouts in NVIDIA's CuTe, so that it cannot share a mistake
// with the kernels.

#if __has_include(<cute/layout.hpp>) && __has_include(<cuda/std/utility>)

#include <array>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm89.hpp>

#include "tests/ops/cuda/probe.h"
#include "util/random.h"

namespace lapidary::cuda {
namespace {

// Small integers, so that every product and sum is exact.
template <size_t kSize>
std::array<float, kSize> Integers(const Random& random) {
  std::array<float, kSize> values{};
  for (size_t i = 0; i < kSize; ++i) values[i] = static_cast<float>(random.Below(201, i) - 100);
  return values;
}

// CuTe maps (lane, value) to m + 16 k in A, n + 8 k in B and m + 16 n in C.
template <typename T, typename Atom>
void ExpectMmaMatches() {
  using Traits = cute::MMA_Traits<Atom>;
  const auto a = Integers<256>(Random(1));
  const auto b = Integers<128>(Random(2));
  const auto c = Integers<128>(Random(3));
  auto expected = c;
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < 8; ++n) {
      for (int k = 0; k < 16; ++k) expected[m + 16 * n] += a[m + 16 * k] * b[n + 8 * k];
    }
  }
  std::array<float, 128> actual{};
  testing::RunProbe<32>([&] {
    const int lane = ThreadIndex();
    const auto pair = [&](const auto& matrix, auto layout, int r) {
      return RoundPair<T>(matrix[layout(lane, 2 * r)], matrix[layout(lane, 2 * r + 1)]);
    };
    const typename Traits::BLayout b_layout;
    const typename Traits::CLayout c_layout;
    uint32_t a_registers[4];
    float c_registers[4];
    for (int r = 0; r < 4; ++r) {
      a_registers[r] = pair(a, typename Traits::ALayout(), r);
      c_registers[r] = c[c_layout(lane, r)];
    }
    Mma<T>(c_registers, a_registers, pair(b, b_layout, 0), pair(b, b_layout, 1));
    for (int r = 0; r < 4; ++r) actual[c_layout(lane, r)] = c_registers[r];
  });
  EXPECT_EQ(actual, expected);
}

// The same with a depth of 32, and with integers up to 7, which e5m2 holds.
template <typename A, typename B, typename Atom>
void ExpectFp8MmaMatches() {
  using Traits = cute::MMA_Traits<Atom>;
  const auto element = [](int factor, int index) {
    return static_cast<float>(Random(factor).Below(15, index) - 7);
  };
  std::array<float, 128> expected{};
  for (int at = 0; at < 128; ++at) {
    for (int k = 0; k < 32; ++k)
      expected[at] += element(1, at % 16 + 16 * k) * element(2, at / 16 + 8 * k);
  }
  std::array<float, 128> actual{};
  const emulator::ScopedHardware hardware({.compute_capability = 89});
  testing::RunProbe<32>([&] {
    const int lane = ThreadIndex();
    const auto quad = [&]<typename T>(T /*type*/, int factor, auto layout, int r) {
      const auto at = [&](int h) { return element(factor, layout(lane, 4 * r + h)); };
      return RoundQuad<T>(at(0), at(1), at(2), at(3));
    };
    const typename Traits::BLayout b_layout;
    uint32_t a_registers[4];
    for (int r = 0; r < 4; ++r) a_registers[r] = quad(A(), 1, typename Traits::ALayout(), r);
    float c_registers[4] = {};
    MmaFp8<A, B>(c_registers, a_registers, quad(B(), 2, b_layout, 0), quad(B(), 2, b_layout, 1));
    for (int r = 0; r < 4; ++r) actual[typename Traits::CLayout()(lane, r)] = c_registers[r];
  });
  EXPECT_EQ(actual, expected);
}

// CuTe maps (lane, bit of its row) and (lane, bit of its registers) to one numbering of the bits.
// Each element holds the number of its first bit.
template <bool kTransposed, typename Atom>
void ExpectLoadMatches() {
  using Traits = cute::Copy_Traits<Atom>;
  std::array<int, 256> actual{};
  std::array<int, 256> expected{};
  testing::RunProbe<32>([&] {
    const int lane = ThreadIndex();
    const uint32_t row = lane * 7 % 32 * 48;  // Rows may lie anywhere.
    for (int i = 0; i < 8; ++i) {
      StoreShared<uint16_t>(row + 2 * i, typename Traits::SrcLayout()(lane, 16 * i));
    }
    SyncWarp();
    uint32_t registers[4];
    LoadMatrices<kTransposed>(registers, row);
    for (int i = 0; i < 8; ++i) {
      actual[8 * lane + i] = static_cast<uint16_t>(registers[i / 2] >> 16 * (i % 2));
      expected[8 * lane + i] = typename Traits::DstLayout()(lane, 16 * i);
    }
  });
  EXPECT_EQ(actual, expected);
}

TEST(CudaEmulatorLayoutTest, MmaMatchesCute) {
  ExpectMmaMatches<Bf16, cute::SM80_16x8x16_F32BF16BF16F32_TN>();
  ExpectMmaMatches<F16, cute::SM80_16x8x16_F32F16F16F32_TN>();
}

TEST(CudaEmulatorLayoutTest, Fp8MmaMatchesCute) {
  ExpectFp8MmaMatches<E4m3, E4m3, cute::SM89_16x8x32_F32E4M3E4M3F32_TN>();
  ExpectFp8MmaMatches<E4m3, E5m2, cute::SM89_16x8x32_F32E4M3E5M2F32_TN>();
  ExpectFp8MmaMatches<E5m2, E4m3, cute::SM89_16x8x32_F32E5M2E4M3F32_TN>();
}

TEST(CudaEmulatorLayoutTest, LoadMatricesMatchesCute) {
  ExpectLoadMatches<false, cute::SM75_U32x4_LDSM_N>();
  ExpectLoadMatches<true, cute::SM75_U16x8_LDSM_T>();
}

}  // namespace
}  // namespace lapidary::cuda

#else

#include <gtest/gtest.h>

TEST(CudaEmulatorLayoutTest, MatchesCute) {
  GTEST_SKIP() << "needs the headers of CUTLASS, and of the CUDA toolkit's CCCL";
}

#endif
