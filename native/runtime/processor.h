// What sizes the kernels' blocks and decides when to use threads. None of it changes a result.
#pragma once

#include <cstddef>

namespace neonrpc {

struct Processor {
  size_t first_cache = 32 << 10;    // bytes of data cache
  size_t second_cache = 256 << 10;  // one core's share
  double waking_work = 1 << 19;     // multiply-adds that repay waking a thread
};

// Set once, before any step is made: a step's scratch is sized from it.
inline Processor processor;

// Of bytes: ARMv8.2's, or AVX-512's VNNI.
bool has_dot_product();
// ARMv8.2's arithmetic on float16.
bool has_half_arithmetic();

}  // namespace neonrpc
