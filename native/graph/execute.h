// A program that is run from outside: it gets its memory here, and the thread is set up for it.
#pragma once

#include <vector>

#include "graph/program.h"

namespace neonrpc {

void execute(const Context& context, const Program& program, Operands operands);

// The same, giving the seconds taken by each run of steps, up to each of `ends`.
std::vector<double> execute_timed(const Context& context, const Program& program, Operands operands,
                                  const Shape& ends);

}  // namespace neonrpc
