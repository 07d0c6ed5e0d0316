#include "kernels/normalise.h"

#include <cmath>

#include "kernels/reduce.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {

void Normalisation::run(const Context& context, const float* all, float epsilon, const float* scale,
                        const float* bias, float* results) const {
  using namespace simd;
  const size_t threads = threads_for(context, 16.0 * rows * length);
  parallel_ranges(context, threads, rows, (1 << 18) / length, [&](size_t begin, size_t end) {
    for (size_t row = begin; row < end; ++row) {
      const float* x = all + row * length;
      float* out = results + row * length;
      const float mean = centres ? reduce_row(Reduction::kMean, x, length) : 0;
      map(length, out, [=](F32 value) { return (value - mean) * (value - mean); }, x);
      const float inverse = 1 / std::sqrt(reduce_row(Reduction::kMean, out, length) + epsilon);
      const auto plain = [=](F32 value) { return (value - mean) * inverse; };
      if (bias) {
        map(
            length, out, [=](F32 value, F32 a, F32 b) { return fma(plain(value), a, b); }, x, scale,
            bias);
      } else if (scale) {
        map(length, out, [=](F32 value, F32 a) { return plain(value) * a; }, x, scale);
      } else {
        map(length, out, plain, x);
      }
    }
  });
}

}  // namespace neonrpc
