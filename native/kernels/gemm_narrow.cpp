// Packs weights as halves, or as bytes with a scale for each column.
#include <cfloat>

#include "kernels/gemm.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

// A NaN or an infinity among a column's weights makes its scale NaN, and so all of its results.
void write_bytes(const float* column, size_t depth, F32 largest, size_t first, SpanHead* head) {
  const F32 scale = at_least(largest / 127.0f, FLT_MIN) + (largest - largest);
  int8_t* out = reinterpret_cast<int8_t*>(head + 1) + 4 * first;
  I32 sum{};
  for (size_t k = 0; k < round_up(depth, 8); k += 4) {
    U32 quad{};
    for (size_t i = 0; i < 4 && k + i < depth; ++i) {
      const I32 level =
          round_to_int(select(scale == scale, load(column + (k + i) * kPanel) / scale, F32{}));
      sum += level;
      quad |= (U32(level) & 0xff) << 8 * i;
    }
    store(out + k * kPanel, quad);
  }
  store(head->scales + first, scale);
  store(head->sums + first, sum);
}

}  // namespace

float pack_narrow(const Context& context, const float* from, size_t row_stride,
                  size_t column_stride, const Matrix& form, float* out, float* scratch) {
  F32 largest{};
  for (size_t column = 0; column < form.columns; column += kPanel) {
    float* to = out + column / kPanel * form.panel_stride();
    for (size_t start = 0; start < form.depth; start += kByteSpan) {
      const size_t depth = std::min(kByteSpan, form.depth - start);
      pack(context, from + start * row_stride + column * column_stride, row_stride, column_stride,
           depth, std::min(kPanel, form.columns - column), scratch);
      for (size_t first = 0; first < kPanel; first += kLanes) {
        F32 own{};
        for (size_t k = 0; k < depth; ++k) {
          const F32 size = abs(load(scratch + k * kPanel + first));
          own = maximum(own, size);
          largest = select(size > largest, size, largest);
        }
        if (form.precision == Precision::kInt8) {
          write_bytes(scratch + first, depth, own, first, reinterpret_cast<SpanHead*>(to));
        }
      }
      if (form.precision == Precision::kInt8) {
        to += (sizeof(SpanHead) + round_up(depth, 8) * kPanel) / sizeof(float);
        continue;
      }
      for (size_t i = 0; i < depth * kPanel; i += kLanes) {
        store_halves(reinterpret_cast<uint16_t*>(to) + i, load(scratch + i));
      }
      to += depth * kPanel / 2;
    }
  }
  float result = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) result = std::max(result, largest[lane]);
  return result;
}

}  // namespace neonrpc
