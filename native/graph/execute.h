// Runs a program from outside: the thread is set up for it, and a stream's frames follow in turn.
#pragma once

#include <vector>

#include "graph/program.h"

namespace neonrpc {

// The program's operands are inputs, states, outputs and the next states. Each frame takes the next
// part of the inputs and outputs, and the states that the frame before it left.
struct Frames {
  size_t count, inputs, states;

  bool advances(const Program& program, size_t operand) const {
    return operand < inputs ||
           (operand >= inputs + states && operand < program.operands().size() - states);
  }
  // The program's own, and a spare copy of the states.
  size_t memory_bytes(const Program& program) const;
};

// The memory starts on a cache line. The addresses are used up.
void execute(const Context& context, const Program& program, const Frames& frames, void** addresses,
             std::byte* memory);

// One frame, giving the seconds taken by each run of steps, up to each of `ends`.
std::vector<double> execute_timed(const Context& context, const Program& program, Operands operands,
                                  std::byte* memory, const Shape& ends);

}  // namespace neonrpc
