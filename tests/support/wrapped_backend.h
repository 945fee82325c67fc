#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "ops/forwarding_backend.h"

namespace lapidary::testing {

// Another back end, with traits that a test can change and a hook around each op.
class WrappedBackend : public ForwardingBackend {
 public:
  explicit WrappedBackend(std::unique_ptr<Backend> inner)
      : ForwardingBackend(*inner), traits(inner->Traits()), owned_(std::move(inner)) {}

  DeviceTraits Traits() const override { return traits; }
  Buffer Allocate(int64_t bytes) override {
    ++allocations;
    return ForwardingBackend::Allocate(bytes);
  }
  void Download(const void* device, std::span<std::byte> host) override {
    ++downloads;
    ForwardingBackend::Download(device, host);
  }
  void Execute(const AnyOp& op, std::span<std::byte> workspace) override {
    around(op, [&] { ForwardingBackend::Execute(op, workspace); });
  }
  // One by one, so that the hook sees each.
  // NOLINTBEGIN(bugprone-parent-virtual-call)
  int64_t WorkspaceBytesTogether(std::span<const AnyOp> ops) const override {
    return Backend::WorkspaceBytesTogether(ops);
  }
  void ExecuteTogether(std::span<const AnyOp> ops, std::span<std::byte> workspace) override {
    Backend::ExecuteTogether(ops, workspace);
  }
  // NOLINTEND(bugprone-parent-virtual-call)

  DeviceTraits traits;
  std::function<void(const AnyOp&, const std::function<void()>& execute)> around =
      [](const AnyOp& /*op*/, const std::function<void()>& execute) { execute(); };
  int64_t allocations = 0;
  int64_t downloads = 0;

 private:
  std::unique_ptr<Backend> owned_;
};

}  // namespace lapidary::testing
