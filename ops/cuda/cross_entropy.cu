// A block takes a row in two passes: one for the softmax's sum, and one for the gradient. Between
// them as much of the row as fits stays on the multiprocessor. A row's chunks are, in this order,
//   held      in registers: 192 KiB, in the kernels for long bf16 rows;
//   kept      in shared memory: up to 227 KiB on an H100;
//   streamed  the rest, which is read twice, but last in one pass and first in the other, so that
//             L2 still has it. Of Gemma 3's 512 KiB, that is 93 KiB on an H100.
// Chunks start at the row's first 16-byte boundary. The elements around them are its edges.

#include <algorithm>

#include "ops/cuda/ops.h"
#include "ops/cuda/softmax.cuh"

namespace lapidary::cuda {
namespace {

// d_logits, away from the target.
struct Gradient {
  Cap cap;
  float largest;
  float scale;

  LAPIDARY_DEVICE float Of(const Cap::Result& capped) const {
    return Exp(capped.z - largest) * scale * capped.slope;
  }
  LAPIDARY_DEVICE Chunk Of(const Chunk& logits) const {
    if (cap.cap == 0) return ChunkOf([&](int i) { return Of(Cap::Result{logits[i], 1}); });
    return ChunkOf([&](int i) { return Of(cap.Capped(logits[i])); });
  }
};

// Shared memory starts with room for a maximum and a sum from each warp.
constexpr uint32_t kSumsOffset = 64;
constexpr uint32_t kKeptOffset = 128;

struct Parameters {
  CrossEntropyOp op;
  Cap cap;
  int max_kept;   // Chunks.
  bool in_phase;  // Whether rows of logits and d_logits meet 16-byte boundaries together.
};

// One row, and how it divides. Thread t has chunks t, t + kThreads, ... of each part, so no barrier
// guards the kept ones.
struct Row {
  Matrix logits;  // These two start at the first chunk, and so the edge before it is negative.
  Matrix d_logits;
  int before;
  int edges;
  int chunks;

  LAPIDARY_DEVICE Row(const Parameters& parameters, DType dtype)
      : logits(parameters.op.logits), d_logits(parameters.op.d_logits) {
    logits.dtype = d_logits.dtype = dtype;
    const auto vocabulary = static_cast<int>(logits.cols);
    const auto start = reinterpret_cast<uintptr_t>(AddressOf<char>(logits, {BlockX()}));
    const int gap = static_cast<int>(-start % kAccessBytes) / (dtype == DType::kF32 ? 4 : 2);
    before = parameters.in_phase && gap < vocabulary ? gap : vocabulary;
    chunks = (vocabulary - before) / kChunk;
    edges = vocabulary - chunks * kChunk;
    logits.data = AddressOf<char>(logits, {BlockX(), before});
    if (IsPresent(d_logits)) d_logits.data = AddressOf<char>(d_logits, {BlockX(), before});
  }

  LAPIDARY_DEVICE Place AtChunk(int chunk) const { return {0, int64_t{chunk} * kChunk}; }
  LAPIDARY_DEVICE Place AtEntry(int entry) const { return {0, entry - before, 1}; }
  LAPIDARY_DEVICE Place AtEdge(int edge) const {
    return AtEntry(edge < before ? edge : edge + chunks * kChunk);
  }
};

template <int kBlockThreads, int kHeldPerThread, bool kMayCap = true>
struct CrossEntropy : Parameters {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kMinBlocks = kHeldPerThread > 0 ? 1 : 1024 / kThreads;
  static constexpr int kHeld = kHeldPerThread * kThreads;
  // Only GPUs with tensor cores train in bf16.
  static constexpr Cores kCores = kHeld > 0 ? Cores::kTensor : Cores::kPlain;

  // The second 16 bytes of fp32 chunks follow the first of all, to spare the banks.
  LAPIDARY_DEVICE uint32_t KeptOffset(int chunk, int part) const {
    return kKeptOffset + (part * max_kept + chunk - kHeld) * kAccessBytes;
  }

  LAPIDARY_DEVICE void StartKeeping(const Row& row, int end) const {
    LAPIDARY_NO_UNROLL
    for (int chunk = kHeld + ThreadIndex(); chunk < end; chunk += kThreads) {
      const auto* source = AddressOf<Access16>(row.logits, row.AtChunk(chunk));
      CopyAsync(KeptOffset(chunk, 0), source, true);
      if (row.logits.dtype == DType::kF32) CopyAsync(KeptOffset(chunk, 1), source + 1, true);
    }
    CommitCopies();
  }

  // These two call visit(chunk, its logits).
  template <typename Visit>
  LAPIDARY_DEVICE void ForKept(const Row& row, int end, const Visit& visit) const {
    LAPIDARY_NO_UNROLL
    for (int chunk = kHeld + ThreadIndex(); chunk < end; chunk += kThreads) {
      Bits bits = {LoadShared<Access16>(KeptOffset(chunk, 0))};
      if (row.logits.dtype == DType::kF32) bits.high = LoadShared<Access16>(KeptOffset(chunk, 1));
      visit(chunk, Decode(row.logits.dtype, bits));
    }
  }

  template <typename Visit>
  LAPIDARY_DEVICE void ForStreamed(const Row& row, int first, const Visit& visit) const {
    const auto fetch = [&](int chunk) {
      return chunk < row.chunks ? Fetch<true>(row.logits, row.AtChunk(chunk)) : Bits{};
    };
    Bits next = fetch(first + ThreadIndex());
    LAPIDARY_NO_UNROLL
    for (int chunk = first + ThreadIndex(); chunk < row.chunks; chunk += kThreads) {
      const Bits bits = next;
      next = fetch(chunk + kThreads);
      visit(chunk, Decode(row.logits.dtype, bits));
    }
  }

  LAPIDARY_DEVICE void Run() const {
    const DType dtype = kHeld > 0 ? DType::kBF16 : op.logits.dtype;
    const Cap own_cap = kMayCap ? cap : Cap{};
    const Row row(*this, dtype);
    const int thread = ThreadIndex();
    const int kept_end = row.chunks < kHeld + max_kept ? row.chunks : kHeld + max_kept;

    StartKeeping(row, kept_end);
    std::array<Access16, kHeldPerThread> held;
    if constexpr (kHeld > 0) {
      const auto* own = AddressOf<Access16>(row.logits, row.AtChunk(thread));
      LAPIDARY_UNROLL
      for (int64_t k = 0; k < kHeldPerThread; ++k) held[k] = LoadGlobal(own + k * kThreads);
    }
    Softmax softmax;
    const auto add = [&](int /*chunk*/, const Chunk& logits) { softmax.Add(logits, own_cap); };
    if constexpr (kHeld > 0) {
      // Any logit will do for a start. One from across a barrier keeps ptxas from beginning the
      // arithmetic before the copies and most of the loads.
      const float first = own_cap(Decode(dtype, {held[0]})[0]).z;
      softmax.largest = ReduceBlock<kThreads>(fmaxf(first, softmax.largest), kSumsOffset, Larger{});
      LAPIDARY_UNROLL
      for (int k = 0; k < kHeldPerThread; ++k) add(0, Decode(dtype, {held[k]}));
    }
    WaitForCopies<0>();
    ForKept(row, kept_end, add);
    ForStreamed(row, kept_end, add);
    LAPIDARY_NO_UNROLL
    for (int edge = thread; edge < row.edges; edge += kThreads) {
      softmax.Add<1>({Load<false>(row.logits, row.AtEdge(edge))[0]}, own_cap);
    }
    // Before a barrier, after which the gradient may overwrite it.
    const float target_logit = thread == 0 ? Load<false>(row.logits, AtTarget(row))[0] : 0;

    softmax.Rebase(ReduceBlock<kThreads>(softmax.largest, 0, Larger{}));
    softmax.sum = ReduceBlock<kThreads>(softmax.sum, kSumsOffset);
    if (thread == 0) {
      StoreGlobal(ElementAt<float>(op.losses, 0, BlockX()),
                  logf(softmax.sum) - (own_cap(target_logit).z - softmax.largest));
    }
    if (!IsPresent(op.d_logits)) return;

    const float scale = GradientScale(op, BlockX());
    const Gradient gradient = {own_cap, softmax.largest, scale * Reciprocal(softmax.sum)};
    const auto write = [&](int chunk, const Chunk& logits) {
      Store<true>(row.d_logits, row.AtChunk(chunk), gradient.Of(logits));
    };
    ForStreamed(row, kept_end, write);
    if constexpr (kHeld > 0) {
      LAPIDARY_UNROLL
      for (int k = 0; k < kHeldPerThread; ++k) {
        // Decoded once for both passes, they would take twice the registers.
        for (uint32_t& word : held[k].values) Disguise(word);
        write(thread + k * kThreads, Decode(dtype, {held[k]}));
      }
    }
    ForKept(row, kept_end, write);
    LAPIDARY_NO_UNROLL
    for (int edge = thread; edge < row.edges; edge += kThreads) {
      const Place at = row.AtEdge(edge);
      Store<false>(row.d_logits, at, {gradient.Of(own_cap(Load<false>(row.logits, at)[0]))});
    }

    SyncBlock();  // The target's gradient replaces what another thread wrote.
    if (thread != 0) return;
    const Cap::Result target = own_cap(target_logit);
    const float probability = Exp(target.z - softmax.largest) / softmax.sum;
    Store<false>(row.d_logits, AtTarget(row), {(probability - 1) * scale * target.slope});
  }

  LAPIDARY_DEVICE Place AtTarget(const Row& row) const {
    return row.AtEntry(LoadGlobal(ElementAt<int32_t>(op.targets, 0, BlockX())));
  }
};

using ForShortRows = CrossEntropy<128, 0>;
using ForLongRows = CrossEntropy<512, 0>;
using ForLongBf16Rows = CrossEntropy<512, 24, false>;  // 96 of a thread's 128 registers.
using ForLongCappedBf16Rows = CrossEntropy<256, 48>;   // 192 of 255: the cap needs more room.
static_assert(ForLongCappedBf16Rows::kHeld == ForLongBf16Rows::kHeld);

bool InPhase(const Matrix& logits, const Matrix& d_logits) {
  if (!d_logits.present()) return true;
  const auto distance =
      reinterpret_cast<uintptr_t>(logits.data) - reinterpret_cast<uintptr_t>(d_logits.data);
  const int64_t drift = (logits.stride - d_logits.stride) * SizeOf(logits.dtype);
  return distance % kAccessBytes == 0 && drift % kAccessBytes == 0;
}

}  // namespace

void Run(const Device& device, const CrossEntropyOp& op, Workspace /*workspace*/) {
  RefuseF64("CrossEntropy", op.logits);
  const int64_t chunks = op.logits.cols / kChunk;
  const int64_t chunk_bytes = kChunk * SizeOf(op.logits.dtype);
  const bool in_phase = InPhase(op.logits, op.d_logits);
  const auto launch = [&]<typename Kernel>(std::type_identity<Kernel>) {
    const int64_t room = (device.max_shared_bytes - kKeptOffset) / chunk_bytes;
    const int64_t kept = op.d_logits.present() ? std::min(chunks - Kernel::kHeld, room) : 0;
    const Cap cap = Cap::Of(op.softcap);
    Launch(device, {.x = op.logits.rows}, Kernel{{op, cap, static_cast<int>(kept), in_phase}},
           static_cast<int>(kKeptOffset + kept * chunk_bytes));
  };
  // An edge can take one chunk's elements from a row, which must still fill the registers.
  if (chunks > ForLongBf16Rows::kHeld && op.logits.dtype == DType::kBF16 && op.d_logits.present() &&
      in_phase && device.Has(ForLongBf16Rows::kCores)) {
    if (op.softcap == 0) {
      launch(std::type_identity<ForLongBf16Rows>());
    } else {
      launch(std::type_identity<ForLongCappedBf16Rows>());
    }
  } else if (chunks > 16 * ForShortRows::kThreads) {
    launch(std::type_identity<ForLongRows>());
  } else {
    launch(std::type_identity<ForShortRows>());
  }
}

}  // namespace lapidary::cuda
