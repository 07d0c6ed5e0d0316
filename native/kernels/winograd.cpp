#include "kernels/winograd.h"

#include <algorithm>

#include "kernels/transpose.h"
#include "kernels/winograd_transforms.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kRun = 128;

// Matrices often lie a power of two apart, and would evict each other from the cache if all were
// written at once. So a run of channels goes down the columns first, and then a row at a time.
template <size_t kTile>
void transform_run(Rows<const float> taps, size_t count, Rows<float> out) {
  constexpr size_t kSide = kTile + 2;
  const auto lines = [count](Rows<const float> from,
                             Rows<float> to) __attribute__((always_inline)) {
    const auto vector = [&](size_t i, auto read, auto write) __attribute__((always_inline)) {
      const auto results =
          Winograd<kTile>::weights({read(from[0] + i), read(from[1] + i), read(from[2] + i)});
      NEONRPC_UNROLL
      for (size_t k = 0; k < kSide; ++k) write(to[k] + i, results[k]);
    };
    const size_t rest = count % kLanes;
    for (size_t i = 0; i != count - rest; i += kLanes) {
      vector(
          i, [](const float* at) { return load(at); },
          [](float* at, F32 value) { store(at, value); });
    }
    if (rest == 0) return;
    vector(
        count - rest, [&](const float* last) { return load_first(last, rest); },
        [&](float* last, F32 value) { store_first(last, value, rest); });
  };
  alignas(kCacheLine) float memory[kSide * 3 * kRun];
  const Rows<float> half{memory, kRun};
  for (size_t column = 0; column < 3; ++column) {
    lines({taps[column], 3 * taps.stride}, {half[column], 3 * kRun});
  }
  for (size_t row = 0; row < kSide; ++row) lines(half.from(3 * row, 0), out.from(row * kSide, 0));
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
