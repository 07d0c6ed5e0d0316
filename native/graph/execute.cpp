#include "graph/execute.h"

#include <chrono>

#include "runtime/float_mode.h"

namespace neonrpc {
namespace {

constexpr size_t kStackBytes = 16 << 10;

// Calls run(context, memory). An arena too large for the stack is the call's one allocation.
template <class Run>
void with_arena(const Context& caller, const Program& program, Run run) {
  require(caller.threads() <= program.threads(), "too many threads");
  const StandardFloatMode mode;
  Context context(caller, caller.threads());
  // Between the steps of a long program the helpers spin, so short steps are worth sharing too.
  if (program.work() > 8 * processor.waking_work) context.keep_threads_awake();
  const Context& chosen = caller.threads() > 1 ? context : caller;
#if !defined(__SANITIZE_ADDRESS__)  // which sees an overrun only at the end of a heap block
  if (program.memory_bytes() <= kStackBytes) {
    alignas(kCacheLine) std::byte memory[kStackBytes];
    return run(chosen, memory);
  }
#endif
  // Aligned by hand: glibc's aligned allocation skips its fast path and fragments the heap.
  const std::unique_ptr<std::byte[]> block(new std::byte[program.memory_bytes() + kCacheLine]);
  run(chosen, block.get() + (-reinterpret_cast<size_t>(block.get()) % kCacheLine));
}

}  // namespace

void execute(const Context& caller, const Program& program, Operands operands) {
  with_arena(caller, program, [&](const Context& context, std::byte* memory) {
    program.run(context, operands, memory, 0, program.size());
  });
}

std::vector<double> execute_timed(const Context& caller, const Program& program, Operands operands,
                                  const Shape& ends) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> seconds(ends.size());
  with_arena(caller, program, [&](const Context& context, std::byte* memory) {
    for (size_t i = 0, begin = 0; i < ends.size(); begin = ends[i++]) {
      require(begin <= ends[i] && ends[i] <= program.size(), "no such step");
      const auto start = Clock::now();
      program.run(context, operands, memory, begin, ends[i]);
      // A coarse clock may not move at all.
      seconds[i] = std::max(std::chrono::duration<double>(Clock::now() - start).count(), 1e-9);
    }
  });
  return seconds;
}

}  // namespace neonrpc
