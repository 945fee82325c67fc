#pragma once

#include "ops/backend.h"

namespace lapidary {

// Passes every call to another back end, which must outlive it. A base for those that watch one.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(Backend& inner) : inner_(inner) {}

  DeviceTraits Traits() const override { return inner_.Traits(); }
  int64_t AvailableMemory() const override { return inner_.AvailableMemory(); }
  int64_t PeakMemory() const override { return inner_.PeakMemory(); }
  double MeasurePeakFlops(DType dtype) override { return inner_.MeasurePeakFlops(dtype); }
  Buffer Allocate(int64_t bytes) override { return inner_.Allocate(bytes); }
  void Upload(std::span<const std::byte> host, void* device) override {
    inner_.Upload(host, device);
  }
  void Download(const void* device, std::span<std::byte> host) override {
    inner_.Download(device, host);
  }
  void Wait() override { inner_.Wait(); }
  int64_t WorkspaceBytes(const AnyOp& op) const override { return inner_.WorkspaceBytes(op); }
  void Execute(const AnyOp& op, std::span<std::byte> workspace) override {
    inner_.Execute(op, workspace);
  }
  int64_t WorkspaceBytesTogether(std::span<const AnyOp> ops) const override {
    return inner_.WorkspaceBytesTogether(ops);
  }
  void ExecuteTogether(std::span<const AnyOp> ops, std::span<std::byte> workspace) override {
    inner_.ExecuteTogether(ops, workspace);
  }

 private:
  Backend& inner_;
};

}  // namespace lapidary
