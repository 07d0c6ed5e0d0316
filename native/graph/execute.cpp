#include "graph/execute.h"

#include <chrono>

#include "runtime/float_mode.h"

namespace neonrpc {
namespace {

template <class Run>
void with_thread_set_up(const Context& caller, const Program& program, size_t frames, Run run) {
  require(caller.threads() <= program.threads(), "too many threads");
  const StandardFloatMode mode;
  // Between the steps of a long program the helpers spin, so short steps are worth sharing too.
  if (caller.threads() == 1 || program.work() * frames <= 8 * processor.waking_work)
    return run(caller);
  Context context(caller, caller.threads());
  context.keep_threads_awake();
  run(context);
}

void run_frames(const Context& context, const Program& program, const Frames& frames,
                void** addresses, std::byte* memory) {
  const std::vector<Buffer>& operands = program.operands();
  void **state = addresses + frames.inputs, **next = addresses + operands.size() - frames.states;
  // The next state goes to a spare and to the result in turn, and the last time to the result.
  std::vector<void*> other(frames.states);
  std::byte* spare = memory + round_up(program.memory_bytes(), kCacheLine);
  for (size_t i = 0; i < frames.states; ++i) {
    const size_t bytes = operands[frames.inputs + i].bytes;
    if (frames.count == 0)
      std::copy_n(static_cast<char*>(state[i]), bytes, static_cast<char*>(next[i]));
    other[i] = spare;
    if (frames.count % 2 == 0) std::swap(other[i], next[i]);
    spare += round_up(bytes, kCacheLine);
  }
  for (size_t frame = 0; frame < frames.count; ++frame) {
    context.stop_if_cancelled();
    program.run(context, {addresses}, memory, 0, program.size());
    std::copy_n(next, frames.states, state);
    std::swap_ranges(other.begin(), other.end(), next);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (frames.advances(program, i))
        addresses[i] = static_cast<char*>(addresses[i]) + operands[i].bytes;
    }
  }
}

}  // namespace

size_t Frames::memory_bytes(const Program& program) const {
  size_t bytes = round_up(program.memory_bytes(), kCacheLine);
  for (size_t i = 0; i < states && count != 1; ++i) {
    bytes += round_up(program.operands()[inputs + i].bytes, kCacheLine);
  }
  return bytes;
}

void execute(const Context& caller, const Program& program, const Frames& frames, void** addresses,
             std::byte* memory) {
  with_thread_set_up(caller, program, frames.count, [&](const Context& context) {
    if (frames.count != 1) return run_frames(context, program, frames, addresses, memory);
    program.run(context, {addresses}, memory, 0, program.size());
  });
}

std::vector<double> execute_timed(const Context& caller, const Program& program, Operands operands,
                                  std::byte* memory, const Shape& ends) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> seconds(ends.size());
  with_thread_set_up(caller, program, 1, [&](const Context& context) {
    for (size_t i = 0, begin = 0; i < ends.size(); begin = ends[i++]) {
      require(begin <= ends[i] && ends[i] <= program.size(), "no such step");
      const auto start = Clock::now();
      program.run(context, operands, memory, begin, ends[i]);
      seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
    }
  });
  return seconds;
}

}  // namespace neonrpc
