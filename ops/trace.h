#pragma once

#include <string>

#include "ops/backend.h"

namespace lapidary {

// The op's name, each operand's type, shape, stride and address, and its settings, on one line.
std::string TraceLine(const AnyOp& op);

// Writes that line to stderr if LAPIDARY_TRACE is 1.
void Trace(const AnyOp& op);

}  // namespace lapidary
