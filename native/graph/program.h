// The executor: a flat list of steps over one arena.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/step.h"

namespace neonrpc {

// An array that a program reads or writes. Only a constant's address is known before it runs.
struct Buffer {
  Type type;
  size_t bytes;
  std::byte* constant = nullptr;
};

class Program {
 public:
  // The operands are numbered first, then the constants, and then the arena. The offset is in
  // bytes.
  struct Place {
    size_t buffer, offset;
    Type type;
  };

  Program(size_t threads, std::vector<Buffer> operands, std::vector<Buffer> constants,
          size_t arena_bytes);

  // Throws unless the step gets its own types, and stays within its buffers on all the threads.
  // `scratch` is an offset in the arena.
  void add(SharedStep step, const std::vector<std::optional<Place>>& places, size_t scratch);

  size_t threads() const { return threads_; }
  size_t size() const { return entries_.size(); }
  double work() const { return work_; }
  const std::vector<Buffer>& operands() const { return operands_; }
  // The arena, and room for one step's addresses.
  size_t memory_bytes() const { return arena_bytes_ + most_operands_ * sizeof(void*); }

  // Runs steps `begin` to `end`. The memory starts on a cache line.
  void run(const Context& context, Operands operands, std::byte* memory, size_t begin,
           size_t end) const;

 private:
  // An offset from one of the operands, from the arena, or for a constant from null.
  struct Address {
    size_t base, offset;
  };
  static constexpr size_t kArena = SIZE_MAX, kNull = SIZE_MAX - 1;
  struct Entry {
    SharedStep step;
    std::vector<Address> addresses;
    size_t scratch;
  };

  Address locate(const Place& place, const Extent& extent) const;

  size_t threads_;
  std::vector<Buffer> operands_, constants_;
  size_t arena_bytes_, most_operands_ = 0;
  double work_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace neonrpc
