#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <variant>

#include "ops/attention.h"
#include "ops/compress.h"
#include "ops/convolution.h"
#include "ops/cross_entropy.h"
#include "ops/delta_rule.h"
#include "ops/distillation.h"
#include "ops/dropout.h"
#include "ops/elementwise.h"
#include "ops/gate.h"
#include "ops/gather.h"
#include "ops/join.h"
#include "ops/matmul.h"
#include "ops/paged_attention.h"
#include "ops/rms_norm.h"
#include "ops/rope.h"
#include "ops/sliced_loss.h"
#include "ops/update.h"
#include "util/host_memory.h"

namespace lapidary {

// Back ends visit this, so one that lacks an op does not compile.
using AnyOp = std::variant<FillOp, ConvertOp, CompressOp, DecompressOp, ScaleOp, AddOp, SumOp,
                           SumRowsOp, NormalizeOp, DropoutOp, MatmulOp, GatherOp, GatherBackwardOp,
                           ScatterOp, RmsNormOp, RmsNormBackwardOp, JoinOp, JoinBackwardOp, RopeOp,
                           RopeBackwardOp, GateOp, GateBackwardOp, AttentionOp, AttentionBackwardOp,
                           PagedAttentionOp, CrossEntropyOp, SoftmaxSliceOp, SlicedLossOp,
                           DistillationOp, AdamWOp, SgdOp, MomentumOp, CountUpdateOp, ConvolutionOp,
                           ConvolutionBackwardOp, DeltaRuleOp, DeltaRuleBackwardOp>;

// What a device is like. Known without running anything on it.
struct DeviceTraits {
  // `dtype`, unless that is an integer type which the device lacks.
  DType OrPreferred(DType dtype) const {
    const bool lacks =
        (dtype == DType::kInt16 && !has_int16) || (dtype == DType::kInt8 && !has_int8);
    return lacks ? preferred_dtype : dtype;
  }

  std::string description;
  bool is_gpu = false;
  DType preferred_dtype = DType::kF32;  // The fastest that is as accurate as bf16.
  bool has_int16 = false;
  bool has_int8 = false;
  int64_t head_chunk_rows = 0;        // Rows of logits that amortise reading the head's weights.
  int64_t head_slice_entries = 0;     // A frozen head makes so many columns of logits at a time.
  int64_t micro_batch_tokens = 0;     // More tokens at once than this gain no speed.
  int64_t update_elements = 1 << 21;  // An optimizer works on so many in scratch memory at a time.
  bool pads_rows = false;             // See Context::Allocate.
};

// A device that holds memory and executes ops. Calls take effect in the order made, though perhaps
// later: only Download and Wait wait. Code reaches it through a Context, which checks each op
// first.
class Backend {
 public:
  Backend() = default;
  virtual ~Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  virtual DeviceTraits Traits() const = 0;
  virtual int64_t AvailableMemory() const = 0;
  // The most of the device's memory that this process has held.
  virtual int64_t PeakMemory() const = 0;
  // Times the device's multiply-add instruction for `dtype`, in floating-point operations a second.
  virtual double MeasurePeakFlops(DType dtype) = 0;

  // Aligned to Arena::kAlignment, and never null.
  virtual Buffer Allocate(int64_t bytes) = 0;
  // `host` may be reused as soon as the call returns.
  virtual void Upload(std::span<const std::byte> host, void* device) = 0;
  virtual void Download(const void* device, std::span<std::byte> host) = 0;
  // Returns when all that was asked for is done.
  virtual void Wait() = 0;

  // Depends on shapes, types and settings alone, and never shrinks as rows or sequences grow, so
  // that the largest batch bounds all others.
  virtual int64_t WorkspaceBytes(const AnyOp& op) const = 0;
  // `workspace` has that many bytes, aligned as above, with any content. Allocates nothing. A case
  // that the back end does not support throws.
  virtual void Execute(const AnyOp& op, std::span<std::byte> workspace) = 0;

  // The same two for one or more ops of one kind, in any order. A GPU saves launches by that.
  virtual int64_t WorkspaceBytesTogether(std::span<const AnyOp> ops) const {
    int64_t bytes = 0;
    for (const AnyOp& op : ops) bytes = std::max(bytes, WorkspaceBytes(op));
    return bytes;
  }
  virtual void ExecuteTogether(std::span<const AnyOp> ops, std::span<std::byte> workspace) {
    for (const AnyOp& op : ops) Execute(op, workspace);
  }
};

}  // namespace lapidary
