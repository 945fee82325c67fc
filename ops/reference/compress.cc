// The scalar codecs are the block types' definition.

#include "compression/convert.h"
#include "ops/reference/ops.h"

namespace lapidary::reference {

HostMatrix Decoded(const Matrix& matrix) {
  HostMatrix decoded(DType::kF64, matrix.rows, matrix.cols);
  ConvertOnHost(matrix, decoded.view());
  return decoded;
}

void Execute(const CompressOp& op) {
  ConvertOnHost(op.input, op.output);
  if (!op.error.present()) return;
  ForEachElement([](double input, double output, double& error) { error = input - output; },
                 op.input, Decoded(op.output).view(), op.error);
}

void Execute(const DecompressOp& op) { ConvertOnHost(op.input, op.output); }

}  // namespace lapidary::reference
