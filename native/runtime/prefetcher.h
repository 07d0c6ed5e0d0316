// Kernels that alternate between reading and computing would leave memory idle half of the time.
#pragma once

#include <algorithm>

#include "runtime/scratch.h"

namespace neonrpc {

struct NoPrefetcher {
  void step() {}
};

// Brings a span into the second-level cache, a share at each of `steps` steps.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const void* start, size_t bytes, size_t steps)
      : next_(reinterpret_cast<size_t>(start)),
        end_(next_ + bytes),
        share_(divide_up(bytes, steps)) {}

  [[gnu::always_inline]] void step() {
    for (const size_t stop = std::min(next_ + share_, end_); next_ < stop; next_ += kBurst) {
#pragma GCC unroll 2
      for (size_t i = 0; i < kBurst; i += kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const void*>(next_ + i), 0, 2);
      }
    }
  }

 private:
  static constexpr size_t kBurst = 2 * kCacheLine;
  size_t next_ = 0, end_ = 0, share_ = 0;  // integers, since a burst may pass the span's end
};

}  // namespace neonrpc
