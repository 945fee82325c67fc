#pragma once

#include <cstddef>
#include <cstdint>

namespace lapidary::jinja {

// A template is a program from a stranger, so its time and memory are bounded.
struct Limits {
  int64_t work;  // Bytes touched in all, with kStepWork for each step.
  int64_t size;  // Bytes of any one string or list.

  // Far more than an honest template needs for an input of this many bytes.
  static Limits ForInput(int64_t bytes) {
    return {.work = (int64_t{64} << 20) + 1024 * bytes, .size = (int64_t{4} << 20) + 32 * bytes};
  }
};

inline constexpr size_t kStepWork = 16;

// Holds its thread to the limits for as long as it lives. Strings and values charge it themselves,
// so that no operation on them can forget to. Without one, work is free.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void Charge(size_t work);
  static void CheckSize(size_t bytes);

 private:
  Limits left_;
};

// One level of a recursion that must not exhaust the stack.
class Level {
 public:
  Level(int& depth, int limit);
  ~Level() { --*depth_; }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;

 private:
  int* depth_;
};

}  // namespace lapidary::jinja
