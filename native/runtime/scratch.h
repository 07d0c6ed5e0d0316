// Memory that a kernel borrows from its caller, and the arithmetic of laying it out.
#pragma once

#include <cstddef>

namespace neonrpc {

inline constexpr size_t kCacheLine = 64;

constexpr size_t divide_up(size_t count, size_t step) { return (count + step - 1) / step; }
constexpr size_t round_up(size_t count, size_t step) { return divide_up(count, step) * step; }

// The size of even parts of `count`, none above `most`.
constexpr size_t even_part(size_t count, size_t most) {
  return divide_up(count, divide_up(count, most));
}

// A part that all threads share, and then a share for each. Every part starts on a cache line.
struct ScratchSize {
  size_t shared = 0, each = 0;

  size_t total(size_t threads) const {
    return round_up(shared, kCacheLine) + threads * round_up(each, kCacheLine);
  }
};

class Scratch {
 public:
  Scratch(std::byte* memory, const ScratchSize& size) : memory_(memory), size_(size) {}

  template <class Element = float>
  Element* shared() const {
    return reinterpret_cast<Element*>(memory_);
  }
  template <class Element = float>
  Element* of(size_t worker) const {
    return reinterpret_cast<Element*>(memory_ + size_.total(worker));
  }

 private:
  std::byte* memory_;
  ScratchSize size_;
};

}  // namespace neonrpc
