#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "tests/ops/op_maker.h"
#include "tests/support/devices.h"
#include "tests/support/op_comparison.h"
#include "tests/support/op_runner.h"

namespace lapidary::testing {

// TestDevices() after the reference, which must respect strides, guards and worked values too.
std::vector<TestDevice> EveryDevice();

struct Shape {
  int64_t rows;
  int64_t cols;
};

class OpTest : public ::testing::TestWithParam<TestDevice> {
 protected:
  OpTest();
  ~OpTest() override;

  static DType dtype() { return GetParam().dtype; }
  static DType wide() { return Wide(dtype()); }
  static std::vector<DType> NarrowAndWide();

  OpMaker& make() { return maker_; }
  Backend& backend() { return *backend_; }

  // Empty, single, around each vector width, and a few at random.
  std::vector<Shape> AwkwardShapes();

  // Whether cuBLASLt may round the op's product before it adds a bias.
  bool RoundsTwice(const AnyOp& op) const;

  Results Compute(const AnyOp& op) { return RunOp(backend(), op); }
  // In dense, aligned and unaligned layouts.
  void ExpectMatchesReference(const AnyOp& op, const Tolerance& tolerance = {});
  // Bit for bit at 1, 2 and 5 threads.
  void ExpectSameOnAnyThreads(const AnyOp& op);
  // Against values worked out elsewhere to 14 digits, for each output.
  void ExpectResults(const AnyOp& op, const Results& expected, const Tolerance& tolerance = {});

 private:
  OpMaker maker_;
  ThreadPool pool_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace lapidary::testing
