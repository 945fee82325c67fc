#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "ops/forwarding_backend.h"

namespace lapidary {

// The mean number of keys that a token of an example sees. `window` is 0 for none.
double MeanKeysSeen(int64_t seq_len, int64_t window);

struct OpTotals {
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;  // Of the products that the op cannot avoid.
  double bytes = 0;  // With each operand read once and each result written once.
};

// Times each op alone, by waiting for the device before and after it.
class ProfilingBackend : public ForwardingBackend {
 public:
  // Attention's work is counted as if every sequence had `seq_len` tokens.
  ProfilingBackend(Backend& inner, int64_t seq_len) : ForwardingBackend(inner), seq_len_(seq_len) {}

  void Execute(const AnyOp& op, std::span<std::byte> workspace) override;

  // Returns what has run so far, by the op's name and for products its shape, and starts again.
  std::map<std::string, OpTotals> Take() { return std::exchange(totals_, {}); }

 private:
  int64_t seq_len_;
  std::map<std::string, OpTotals> totals_;
};

}  // namespace lapidary
