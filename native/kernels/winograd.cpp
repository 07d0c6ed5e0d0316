#include "kernels/winograd.h"

#include <algorithm>

#include "kernels/transpose.h"
#include "kernels/winograd_transforms.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kRun = 64;

// Matrices often lie a power of two apart, and would evict each other from the cache if they were
// written a vector at a time. So a run of channels is transformed into `staged` and copied out.
template <size_t kTile>
void transform_run(Rows<const float> taps, size_t count, Rows<float> out) {
  constexpr size_t kSide = kTile + 2;
  alignas(kCacheLine) float staged[kSide * kSide][kRun];
  const auto vector = [&](size_t i, auto read) {
    transform_square<3, kSide, Winograd<kTile>::weights>(
        [&](size_t row, size_t column) { return read(taps[row * 3 + column] + i); },
        [&](size_t row, size_t column, F32 value) {
          store(staged[row * kSide + column] + i, value);
        });
  };
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) vector(i, [](const float* from) { return load(from); });
  if (i < count) vector(i, [&](const float* from) { return load_first(from, count - i); });
  for (size_t matrix = 0; matrix < kSide * kSide; ++matrix) {
    map(count, out[matrix], [](F32 value) { return value; }, staged[matrix]);
  }
}

}  // namespace

void transform_weights(const Context& context, const WinogradWeights& shape, const float* weights,
                       float* out) {
  const size_t inputs = shape.inputs, outputs = shape.outputs, side = shape.tile + 2;
  if (outputs == 0) return;
  const size_t threads = threads_for(context, 8.0 * side * side * inputs * outputs);
  parallel_ranges(context, threads, inputs, (1 << 15) / outputs, [&](size_t begin, size_t end) {
    float turned[9][kRun];
    for (size_t input = begin; input < end; ++input) {
      for (size_t first = 0; first < outputs; first += kRun) {
        const size_t count = std::min(kRun, outputs - first);
        Rows<const float> taps{weights + input * outputs + first, inputs * outputs};
        if (shape.oihw) {
          transpose({weights + (first * inputs + input) * 9, inputs * 9}, count, 9,
                    {turned[0], kRun});
          taps = {turned[0], kRun};
        }
        const Rows<float> target{out + input * shape.row_stride + first, shape.matrix_stride};
        with_tile(shape.tile, [&](auto tile) { transform_run<tile()>(taps, count, target); });
      }
    }
  });
}

}  // namespace neonrpc
