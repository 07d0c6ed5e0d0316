// The matrix product with int8 weights.
#include <cfloat>
#include <cmath>

#include "kernels/gemm.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kVectors = kPanel / kLanes;
constexpr size_t kMostRows = 32, kRoundedBytes = 4 * kByteSpan;  // of x at once, on the stack
constexpr size_t kSpanFloats = (sizeof(SpanHead) + kByteSpan * kPanel) / sizeof(float);

// A value is scale * (level - zero).
struct Levels {
  float scale;
  int32_t zero;
};

// Writes whole vectors. A row with a NaN or an infinity gets a scale of NaN.
Levels round_row(const float* x, size_t depth, int8_t* out) {
  const auto vector_at = [=](size_t k) {
    return k + kLanes <= depth ? load(x + k) : k < depth ? load_first(x + k, depth - k) : F32{};
  };
  // As integers, negative floats lie above positive ones and NaN above infinity, in order of size.
  U32 lowest{}, highest{};
  for (size_t k = 0; k < depth; k += kLanes) {
    const U32 bits = U32(vector_at(k));
    lowest = greater(lowest, bits);
    highest = greater(highest, bits ^ 0x80000000u);
  }
  uint32_t ends[2] = {0x80000000u, 0x80000000u};
  for (size_t lane = 0; lane < kLanes; ++lane) {
    ends[0] = std::max(ends[0], lowest[lane]);
    ends[1] = std::max(ends[1], highest[lane]);
  }
  float negated[2];
  std::memcpy(negated, ends, sizeof ends);
  const float below = -negated[0], above = -negated[1];
  if (!(below <= FLT_MAX && above <= FLT_MAX)) {
    std::memset(out, 0, round_up(depth, kBytes));
    return {NAN, 0};
  }
  const float scale = std::max(below / 255 + above / 255, FLT_MIN), inverse = 1 / scale;
  const int32_t zero = int32_t(below * inverse + 0.5f);
  const auto levels_at = [&](size_t k) { return round_to_int(vector_at(k) * inverse) + zero; };
  for (size_t k = 0; k < depth; k += kBytes) {
    const I16 low = narrow(levels_at(k), levels_at(k + kLanes));
    const I16 high = narrow(levels_at(k + 2 * kLanes), levels_at(k + 3 * kLanes));
    store(out + k, narrow_rounding<0>(low, high) ^ 0x80);
  }
  return {scale, zero - 128};
}

// Some rows of x over one span, and where their results go.
struct Block {
  size_t depth;
  Rows<const int8_t> x;
  const Levels* levels;
  Rows<const float> addend, residual;
  Rows<float> out;
};

template <class Dots, int kRows>
[[gnu::noinline]] void multiply_tile(const Block& block, const SpanHead* head, size_t first_row,
                                     size_t column, size_t width) {
  typename Dots::Sums sums[kRows][kVectors] = {};
  const int8_t* weights = reinterpret_cast<const int8_t*>(head + 1);
  const Rows<const int8_t> x = block.x.from(first_row, 0);
  _Pragma("GCC unroll 2") for (size_t k = 0; k < block.depth; k += 8, weights += 8 * kPanel) {
    typename Dots::Factors factors[kRows];
    NEONRPC_UNROLL
    for (int row = 0; row < kRows; ++row) factors[row] = Dots::factors(x[row] + k);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const U8 first = load<U8>(weights + v * kBytes);
      const U8 second = load<U8>(weights + 4 * kPanel + v * kBytes);
      NEONRPC_UNROLL
      for (int row = 0; row < kRows; ++row) Dots::add(sums[row][v], first, second, factors[row]);
    }
  }
  NEONRPC_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const size_t row = first_row + i;
    const auto [scale, zero] = block.levels[row];
    NEONRPC_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t first = v * kLanes, at = column + first;
      if (first >= width) break;
      const size_t lanes = width - first;
      const auto part = [&](Rows<const float> rows) {
        return lanes >= kLanes ? load(rows[row] + at) : load_first(rows[row] + at, lanes);
      };
      const I32 sum =
          Dots::total(sums[i][v]) - load<I32>(head->sums + first) * (zero + Dots::kOffset);
      F32 y = fma(to_float(sum), load(head->scales + first) * scale,
                  block.addend.data ? part(block.addend) : F32{});
      if (block.residual.data) y += part(block.residual);
      lanes >= kLanes ? store(block.out[row] + at, y) : store_first(block.out[row] + at, y, lanes);
    }
  }
}

template <class Dots>
void multiply_panel(const Block& block, const SpanHead* head, size_t rows, size_t column,
                    size_t width) {
  size_t row = 0;
  for (; row + Dots::kRows <= rows; row += Dots::kRows) {
    multiply_tile<Dots, Dots::kRows>(block, head, row, column, width);
  }
  for (; row < rows; ++row) multiply_tile<Dots, 1>(block, head, row, column, width);
}

void multiply_block(const Product& product, const Matrix& weights, size_t row, size_t rows,
                    size_t first_panel, size_t panels) {
  alignas(kCacheLine) int8_t rounded[kRoundedBytes];
  Levels levels[kMostRows];
  const auto by_panel =
      has_dot_product() ? multiply_panel<FastestByteDots> : multiply_panel<ByteDots>;
  const Rows<float> out = product.out.from(row, 0);
  const Rows<const float> all{weights.data, weights.panel_stride()};
  for (size_t start = 0; start < weights.depth; start += kByteSpan) {
    const size_t depth = std::min(kByteSpan, weights.depth - start);
    const Rows<int8_t> x{rounded, round_up(depth, kCacheLine)};
    for (size_t i = 0; i < rows; ++i)
      levels[i] = round_row(product.x[row + i] + start, depth, x[i]);
    const Block block{
        depth,
        x,
        levels,
        start == 0 ? product.addend.from(row, 0) : out,
        start + depth == weights.depth ? product.residual.from(row, 0) : Rows<const float>{},
        out};
    for (size_t i = 0; i < panels; ++i) {
      const size_t panel = first_panel + (product.backwards ? panels - 1 - i : i);
      const float* span = all[panel] + start / kByteSpan * kSpanFloats;
      by_panel(block, reinterpret_cast<const SpanHead*>(span), rows, panel * kPanel,
               std::min(kPanel, weights.columns - panel * kPanel));
    }
  }
  if (product.activation.is_identity()) return;
  const size_t column = first_panel * kPanel;
  for (size_t i = 0; i < rows; ++i) {
    product.activation(out[i] + column, std::min(panels * kPanel, weights.columns - column));
  }
}

}  // namespace

void multiply_bytes(const Context& context, const Product& product, const Matrix& weights) {
  const size_t rows = product.rows, panels = divide_up(weights.columns, kPanel);
  const size_t row_bytes = round_up(std::min(weights.depth, kByteSpan), kCacheLine);
  const size_t height = std::min({kRoundedBytes / row_bytes / 4 * 4, kMostRows, rows});
  const size_t threads = threads_for(context, (rows + 1) / 2.0 * weights.depth * weights.columns);
  // Each block rounds its rows for itself, so blocks are as wide as cancelling allows.
  const size_t down = divide_up(rows, height);
  const size_t widest = std::max<size_t>((8 << 20) / (height * weights.depth * kPanel), 4);
  const size_t width = std::min(divide_up(panels, down >= 2 * threads ? 1 : threads), widest);
  const size_t blocks = down * divide_up(panels, width);
  parallel_for(context, threads, blocks, [&](size_t block) {
    if (product.backwards && threads == 1) block = blocks - 1 - block;
    const size_t row = block % down * height, panel = block / down * width;
    multiply_block(product, weights, row, std::min(height, rows - row), panel,
                   std::min(width, panels - panel));
  });
}

}  // namespace neonrpc
