#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ops/backend.h"
#include "util/arena.h"
#include "util/host_matrix.h"

namespace lapidary {

// All that layer code needs: a device to run ops on, its memory, and the types to compute in.
class Context {
 public:
  // Allocates an arena of `bytes` on the device. `dtype` is the type of matmul inputs. If it
  // is one of integers, dtype() is the type that they are stored in.
  Context(Backend& backend, DType dtype, int64_t bytes);

  // The arena that `work` needs on `backend`, found by running it with every op and copy skipped.
  static int64_t Plan(Backend& backend, DType dtype, const std::function<void(Context&)>& work);

  Backend& backend() const { return backend_; }
  const DeviceTraits& traits() const { return traits_; }
  Arena& arena() { return arena_; }
  DType dtype() const { return dtype_; }
  DType wide() const { return Wide(dtype_); }
  // What Run makes of every MatmulOp's `integers`.
  std::optional<DType> integers() const { return integers_; }
  // Changes to the fastest arithmetic that is as accurate as `dtype`, whose stored type is dtype().
  void MultiplyIn(DType dtype);
  // The same, until its life ends.
  class Multiplying {
   public:
    Multiplying(Context& context, DType dtype) : context_(context), before_(context.integers_) {
      context.MultiplyIn(dtype);
    }
    ~Multiplying() { context_.integers_ = before_; }
    Multiplying(const Multiplying&) = delete;
    Multiplying& operator=(const Multiplying&) = delete;

   private:
    Context& context_;
    std::optional<DType> before_;
  };
  // True inside Plan(), where preparing values on the host would be wasted.
  bool planning() const { return memory_ == nullptr; }

  // Where the device asks for it, rows whose size is a large power of two lie a little further
  // apart. Otherwise a column would fall into a few sets of each cache, and push itself out.
  Matrix Allocate(DType dtype, int64_t rows, int64_t cols);
  Matrix AllocateLike(const Matrix& matrix) {
    return Allocate(matrix.dtype, matrix.rows, matrix.cols);
  }

  // Checks the op's shapes, types and aliasing, then executes it.
  void Run(const AnyOp& op);
  // The same for any number of small ops of one kind, none of which touches what another writes.
  void RunTogether(std::span<const AnyOp> ops);

  // Copies between a host and a device matrix of one shape, converting the type if it differs.
  void Upload(const Matrix& host, const Matrix& device);
  void Download(const Matrix& device, const Matrix& host);

  // A new [1, values.size()] matrix in the arena.
  template <typename T>
  Matrix Upload(const std::vector<T>& values) {
    const Matrix device = Allocate(DTypeOf<T>(), 1, std::ssize(values));
    Upload(ViewAs(values, 1, device.cols), device);
    return device;
  }
  // The elements, row after row.
  template <typename T>
  std::vector<T> Download(const Matrix& device) {
    std::vector<T> values(device.size());
    Download(device, ViewAs(values, device.rows, device.cols));
    return values;
  }

  // Makes all memory allocated from now on start as NaN, to expose a read before a write.
  void PoisonAllocations();

 private:
  Context(Backend& backend, DType dtype);  // For planning.

  void Check(const AnyOp& op) const;
  void Execute(const AnyOp& op);
  void RunDecoded(AttentionBackwardOp op);

  Backend& backend_;
  DeviceTraits traits_;
  DType dtype_;
  std::optional<DType> integers_;
  Buffer memory_;
  Arena arena_;
};

}  // namespace lapidary
