#include "kernels/add_bias.h"

#include <algorithm>

#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {

void add_bias(const Context& context, const float* x, size_t rows, size_t width, const float* bias,
              size_t start, size_t end, float* out) {
  if (width == 0) return;
  const size_t threads = threads_for(context, 8.0 * rows * width);
  parallel_ranges(context, threads, rows, (1 << 20) / width, [&](size_t first, size_t last) {
    for (size_t at = first * width; at < last * width; at += width) {
      std::copy(x + at, x + at + start, out + at);
      simd::map(
          end - start, out + at + start, [](simd::F32 a, simd::F32 b) { return a + b; },
          x + at + start, bias + start);
      std::copy(x + at + end, x + at + width, out + at + end);
    }
  });
}

}  // namespace neonrpc
