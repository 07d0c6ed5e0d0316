// Uninitialised memory that starts on a cache line.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace neonrpc {

inline constexpr size_t kCacheLine = 64;

constexpr size_t divide_up(size_t count, size_t step) { return (count + step - 1) / step; }
constexpr size_t round_up(size_t count, size_t step) { return divide_up(count, step) * step; }

template <class Element>
class Buffer {
 public:
  Buffer() = default;
  // Aligned by hand: glibc's aligned allocation skips its fast path and fragments the heap.
  explicit Buffer(size_t count) : storage_(new char[count * sizeof(Element) + kCacheLine]) {}

  Element* data() const {
    return reinterpret_cast<Element*>(
        round_up(reinterpret_cast<size_t>(storage_.get()), kCacheLine));
  }
  Element& operator[](size_t index) const { return data()[index]; }

 private:
  std::unique_ptr<char[]> storage_;
};

}  // namespace neonrpc
