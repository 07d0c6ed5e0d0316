// The executor: a flat list of steps over one arena.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "graph/step.h"

namespace neonrpc {

class Program {
 public:
  // A buffer and an offset in bytes. The arena is numbered after the program's own operands.
  using Place = std::pair<size_t, size_t>;
  struct Call {
    SharedStep step;
    std::vector<std::optional<Place>> operands;
    size_t scratch;  // an offset in the arena
  };

  // Throws unless every step stays within its buffers, on up to `threads` threads.
  Program(size_t threads, Shape operand_bytes, size_t arena_bytes, const std::vector<Call>& calls);

  size_t threads() const { return threads_; }
  size_t size() const { return entries_.size(); }
  double work() const { return work_; }
  const Shape& operand_bytes() const { return operand_bytes_; }
  size_t table_bytes() const { return table_bytes_; }
  // The arena, and room for one step's addresses.
  size_t memory_bytes() const { return arena_bytes_ + most_operands_ * sizeof(void*); }

  // Runs steps `begin` to `end`. The memory starts on a cache line.
  void run(const Context& context, Operands operands, std::byte* memory, size_t begin,
           size_t end) const;

 private:
  static constexpr size_t kAbsent = SIZE_MAX;
  struct Entry {
    SharedStep step;
    std::vector<Place> places;
    size_t scratch;
  };

  size_t threads_;
  Shape operand_bytes_;
  size_t arena_bytes_, most_operands_ = 0, table_bytes_ = 0;
  double work_ = 0;
  std::vector<Entry> entries_;
};

// A program as a step of another, run `times` over. Its operands are inputs, state, constants,
// outputs and the next state. Each time takes the next of the inputs and outputs, and the state
// that the time before left.
SharedStep repeat_step(std::shared_ptr<const Program> program, size_t times, size_t inputs,
                       size_t states, size_t outputs);

}  // namespace neonrpc
