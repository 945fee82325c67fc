// Compiles simd/ once for each Highway target: foreach_target.h includes this file again for each.

#include "ops/cpu/kernels.h"

#include <sys/auxv.h>

#include <map>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/kernels.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "ops/cpu/simd/attention-inl.h"
#include "ops/cpu/simd/blocks-inl.h"
#include "ops/cpu/simd/convolution-inl.h"
#include "ops/cpu/simd/cross_entropy-inl.h"
#include "ops/cpu/simd/delta_rule-inl.h"
#include "ops/cpu/simd/distillation-inl.h"
#include "ops/cpu/simd/dropout-inl.h"
#include "ops/cpu/simd/elementwise-inl.h"
#include "ops/cpu/simd/gate-inl.h"
#include "ops/cpu/simd/matmul-inl.h"
#include "ops/cpu/simd/rms_norm-inl.h"
#include "ops/cpu/simd/rope-inl.h"
#include "ops/cpu/simd/rows-inl.h"
#include "ops/cpu/simd/select-inl.h"
#include "ops/cpu/simd/strassen-inl.h"
#include "ops/cpu/simd/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {
namespace {

Kernels MakeKernels() {
  // A tile's sums, a vector for each of its columns and one broadcast must fit in the registers.
  constexpr int kTileVectors = HWY_REGISTERS >= 32 ? 4 : 2;
  constexpr bool kHasBf16 = HWY_NATIVE_DOT_BF16 != 0;
  constexpr bool kHasInt8 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
  // Elsewhere a pair of int16 products takes the ports of two fp32 multiply-adds.
  constexpr bool kGainsByInt16 = HWY_ARCH_X86 && HWY_TARGET != HWY_AVX3;
  constexpr DType kWithoutBf16 = kGainsByInt16 ? DType::kInt16 : DType::kF32;
  return {
      .target = hwy::TargetName(HWY_TARGET),
      .lanes = LaneCount(),
      .fp32_products = MakeProductKernels<kTileVectors, DType::kF32>(),
      .bf16_products = MakeProductKernels<kTileVectors, kHasBf16 ? DType::kBF16 : DType::kF32>(),
      .int16_products = MakeProductKernels<kTileVectors, DType::kInt16>(),
      .int8_products = MakeProductKernels<kTileVectors, kHasInt8 ? DType::kInt8 : DType::kInt16>(),
      .strassen = MakeStrassenKernels(),
      .preferred_dtype = kHasBf16 ? DType::kBF16 : kWithoutBf16,
      .blocks = MakeBlockKernels(),
      .convert = Convert,
      .scale_add = ScaleAdd,
      .add_squares = AddSquares,
      .dot = Dot,
      .dot_rows = UseRows<true>,
      .add_rows = UseRows<false>,
      .select_large = SelectLarge,
      .sum = Sum,
      .dropout = Dropout,
      .rms_norm = RmsNorm,
      .rms_norm_backward = RmsNormBackward,
      .rotate = Rotate,
      .gate = Gate,
      .gate_backward = GateBackward,
      .convolve = Convolve,
      .convolve_backward = ConvolveBackward,
      .delta_step = DeltaStep,
      .cap_logit = CapLogit,
      .exponentiate = Exponentiate,
      .sum_taught_row = SumTaughtRow,
      .mix_taught_row = MixTaughtRow,
      .softmax_step = SoftmaxStep,
      .softmax_backward = SoftmaxBackward,
      .adamw = AdamW,
      .sgd = Sgd};
}

}  // namespace
}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lapidary::cpu {
namespace {

int64_t RunnableTargets() {
  int64_t targets = hwy::SupportedTargets();
#if HWY_ARCH_ARM_A64
  // A Highway that was built with old kernel headers, as conda-forge's is, never reports this one.
  constexpr uint64_t kI8mmAndBf16 = (1 << 13) | (1 << 14);  // Linux's HWCAP2_I8MM and HWCAP2_BF16.
  if ((targets & HWY_NEON) != 0 && (getauxval(AT_HWCAP2) & kI8mmAndBf16) == kI8mmAndBf16)
    targets |= HWY_NEON_BF16;
#endif
  return targets;
}

}  // namespace

std::vector<Kernels> SupportedKernels() {
  std::map<int64_t, Kernels (*)()> makers;  // A better target has a lower bit.
#define LAPIDARY_ADD_TARGET(TARGET, NAMESPACE) makers[TARGET] = NAMESPACE::MakeKernels;
  HWY_VISIT_TARGETS(LAPIDARY_ADD_TARGET)
#undef LAPIDARY_ADD_TARGET
  const int64_t supported = RunnableTargets();
  std::vector<Kernels> kernels;
  for (const auto& [target, make] : makers) {
    if ((target & supported) != 0) kernels.push_back(make());
  }
  return kernels;
}

}  // namespace lapidary::cpu
#endif
