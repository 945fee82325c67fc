#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

struct Fill {
  FillOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    if (op.output.dtype != DType::kF64) {
      Store<kWhole>(op.output, at, ChunkOf([&](int) { return static_cast<float>(op.value); }));
      return;
    }
    for (int i = 0; i < at.count; ++i) {
      StoreGlobal(ElementAt<double>(op.output, at.row, at.col + i), op.value);
    }
  }
};

struct Convert {
  ConvertOp op;
  float scale;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Chunk input = Load<kWhole>(op.input, at);
    Store<kWhole>(op.output, at, ChunkOf([&](int i) { return scale * input[i]; }));
  }
};

struct Scale {
  ScaleOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Chunk input = Load<kWhole>(AsF32(op.input), at);
    const float factor = LoadGlobal(ElementAt<float>(op.factor, 0, 0));
    Store<kWhole>(AsF32(op.output), at, ChunkOf([&](int i) { return factor * input[i]; }));
  }
};

struct Add {
  AddOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Chunk residual = Load<kWhole>(AsF32(op.residual), at);
    const Chunk input = Load<kWhole>(op.input, at);
    Store<kWhole>(AsF32(op.output), at, ChunkOf([&](int i) { return residual[i] + input[i]; }));
  }
};

struct Normalize {
  NormalizeOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Chunk input = Load<kWhole>(AsF32(op.input), at);
    const auto norm =
        static_cast<float>(sqrt(LoadGlobal(ElementAt<double>(op.sum_of_squares, 0, 0))));
    const float scale = 1 / fmaxf(norm, static_cast<float>(NormalizeOp::kLeastNorm));
    Store<kWhole>(op.output, at, ChunkOf([&](int i) { return scale * input[i]; }));
  }
};

}  // namespace

void Run(const Device& device, const FillOp& op, Workspace /*workspace*/) {
  LaunchForEachChunk(device, "Fill", {op.output}, Fill{op});
}

void Run(const Device& device, const ConvertOp& op, Workspace /*workspace*/) {
  RefuseF64("Convert", op.input);
  LaunchForEachChunk(device, "Convert", {op.input, op.output},
                     Convert{op, static_cast<float>(op.scale)});
}

void Run(const Device& device, const ScaleOp& op, Workspace /*workspace*/) {
  RefuseF64("Scale", op.input);
  LaunchForEachChunk(device, "Scale", {op.input, op.output}, Scale{op});
}

void Run(const Device& device, const AddOp& op, Workspace /*workspace*/) {
  RefuseF64("Add", op.input);
  LaunchForEachChunk(device, "Add", {op.input, op.residual, op.output}, Add{op});
}

void RunTogether(const Device& device, std::span<const NormalizeOp> ops, Workspace workspace) {
  const auto job = [](const NormalizeOp& op) {
    RefuseF64("Normalize", op.input);
    return ForEachChunk("Normalize", {op.input, op.output}, Normalize{op});
  };
  LaunchJobs(device, ops, job, workspace);
}

}  // namespace lapidary::cuda
