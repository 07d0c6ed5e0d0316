// Elementwise functions over broadcast operands, a block at a time. A single function and a whole
// expression are both programs, so neither needs a full-size temporary.
#pragma once

#include <array>
#include <vector>

#include "kernels/elementwise.h"
#include "runtime/context.h"

namespace neonrpc {

using Shape = std::vector<size_t>;

struct Operand {
  const float* data;  // contiguous
  Shape shape;        // broadcasts to the result's
};

// Slots number the operands first, then the temporaries. The last instruction writes the result.
struct Instruction {
  const Function* function;
  size_t target;
  std::array<size_t, 3> sources;
};

class Program {
 public:
  // Throws std::invalid_argument if an instruction reads a slot that holds nothing yet.
  Program(size_t operands, std::vector<Instruction> instructions);

  size_t operands() const { return operands_; }
  size_t scratch_bytes_per_thread(size_t count) const;
  void run(const Context& context, const std::vector<Operand>& operands, const Shape& shape,
           float* out) const;

 private:
  size_t operands_, slots_;
  std::vector<Instruction> instructions_;
};

}  // namespace neonrpc
