#include "compression/blocks.h"

#include <gmock/gmock.h>

#include "compression/convert.h"
#include "tests/support/matchers.h"
#include "util/host_matrix.h"
#include "util/random.h"

namespace lapidary::testing {
namespace {

BlockValues RoundTrip(DType dtype, const BlockValues& values) {
  return DecodeBlock(dtype, EncodeBlock(dtype, values));
}

TEST(BlocksTest, HaveGgufsLayouts) {
  const CodedBlock eight = EncodeBlock(DType::kQ8_0, {63.5, -1, 0.26F});
  EXPECT_EQ(eight.scale, 0x3800);  // 0.5
  EXPECT_THAT(std::span(eight.bytes).first(4), ::testing::ElementsAre(127, 0xFE, 1, 0));

  BlockValues values = {4, -1, -4};
  values[16] = 0.5;
  const CodedBlock four = EncodeBlock(DType::kQ4_0, values);
  EXPECT_EQ(four.scale, 0xB800);  // -0.5
  EXPECT_THAT(std::span(four.bytes).first(4), ::testing::ElementsAre(0x70, 0x8A, 0x8F, 0x88));
  EXPECT_EQ(BytesOf(DType::kQ8_0, 64), 68);
  EXPECT_EQ(BytesOf(DType::kQ4_0, 64), 36);
}

TEST(BlocksTest, NormalWeightsLoseWhatTheirBitsAllow) {
  for (const auto& [dtype, most] :
       {std::pair(DType::kQ8_0, 0.0056), {DType::kQ4_0, 0.088}, {DType::kNF4, 0.089}}) {
    double squares = 0;
    double errors = 0;
    for (int block = 0; block < 1000; ++block) {
      BlockValues values;
      for (size_t index = 0; index < values.size(); ++index)
        values[index] = static_cast<float>(0.02 * Random(block).Normal(index));
      const BlockValues decoded = RoundTrip(dtype, values);
      for (size_t index = 0; index < values.size(); ++index) {
        squares += std::pow(values[index], 2);
        errors += std::pow(values[index] - decoded[index], 2);
      }
    }
    EXPECT_LE(std::sqrt(errors / squares), most) << Name(dtype);
  }
}

TEST(BlocksTest, MomentsOfAnySizeKeepTheirSignAndEncodeAgainToThemselves) {
  for (int block = 0; block < 2000; ++block) {
    const Random random(block);
    BlockValues means;
    BlockValues variances;
    for (size_t index = 0; index < means.size(); ++index) {
      means[index] = static_cast<float>(
          random.Normal(index) * std::pow(10, block % 17 - 8 - 6 * random.Uniform(99 + index)));
      variances[index] = means[index] * means[index] + 1e-36F;
    }
    const BlockValues mean = RoundTrip(DType::kMean8, means);
    const BlockValues variance = RoundTrip(DType::kVariance8, variances);
    ASSERT_EQ(RoundTrip(DType::kMean8, mean), mean);
    ASSERT_EQ(RoundTrip(DType::kVariance8, variance), variance);
    for (size_t index = 0; index < means.size(); ++index) {
      ASSERT_GE(mean[index] * means[index], 0);
      // Adam's step would be 1 without rounding.
      ASSERT_LE(std::abs(mean[index]) / std::sqrt(variance[index]), 4.1);
    }
  }
}

TEST(BlocksTest, AMeanWhoseGradientStopsDiesAwayBesideOneThatHolds) {
  for (const float beta : {0.9F, 0.95F}) {
    BlockValues means = {1, 0.5, -0.01F};
    for (int step = 0; step < 100; ++step)
      means = RoundTrip(DType::kMean8, {1, beta * means[1], beta * means[2]});
    EXPECT_EQ(means, BlockValues{1}) << beta;
  }
}

// The values are those of the OCP's 8-bit floating point specification.
TEST(BlocksTest, Fp8IsE4m3) {
  EXPECT_EQ(DecodeFp8(0x01), 0x1p-9F);
  EXPECT_EQ(DecodeFp8(0x08), 0x1p-6F);
  EXPECT_EQ(DecodeFp8(0xB8), -1);
  EXPECT_EQ(DecodeFp8(0x7E), 448);
  EXPECT_EQ(EncodeFp8(1e9), 0x7E);
  for (uint8_t code = 0; code < 0x7E; ++code) {
    EXPECT_EQ(EncodeFp8(-DecodeFp8(code)), code | 0x80);
    EXPECT_EQ(EncodeFp8((DecodeFp8(code) + DecodeFp8(code + 1)) / 2), code + code % 2);
  }
}

TEST(BlocksTest, ZerosStayZerosAndBlocksAreNeverCut) {
  using enum DType;
  for (const DType dtype : {kQ8_0, kQ4_0, kNF4, kFp8, kMean8, kVariance8}) {
    EXPECT_EQ(RoundTrip(dtype, {}), BlockValues{});
    EXPECT_EQ(DecodeBlock(dtype, {}), BlockValues{});
  }
  EXPECT_THAT([] { HostMatrix(kQ4_0, 2, 64).view().Cols(16, 32); },
              FailsWith("cut through a block"));
  EXPECT_THAT(
      [] { ConvertOnHost(HostMatrix(kF32, 2, 48).view(), HostMatrix(kQ4_0, 2, 48).view()); },
      FailsWith("whole blocks"));
}

}  // namespace
}  // namespace lapidary::testing
