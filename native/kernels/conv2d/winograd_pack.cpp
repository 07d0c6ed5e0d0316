#include "kernels/conv2d/winograd_kinds.h"

namespace neonrpc {
namespace {

using namespace simd;

F32 read(const float* from) { return load(from); }
[[maybe_unused]] F32 read(const Half* from) { return load_halves(from); }
void write(float* to, F32 value) { store(to, value); }
[[maybe_unused]] void write(Half* to, F32 value) { store_halves(to, value); }

// A panel is [row, column, channel, 16], so each of its taps is one long run.
template <class Algorithm, class Real>
void transform_panel(Rows<const Real> taps, Rows<Real> matrices) {
  constexpr size_t kCount = Algorithm::kTile + 2, kRun = 256;
  // A run goes down the columns first, so that few matrices are written at once.
  alignas(kCacheLine) float half[kCount][3][kRun];
  for (size_t start = 0; start < taps.stride; start += kRun) {
    const size_t length = std::min(kRun, taps.stride - start);
    const auto lines = [length](auto from, auto to) {
      for (size_t i = 0; i < length; i += kLanes) {
        const auto results =
            Algorithm::weights({read(from[0] + i), read(from[1] + i), read(from[2] + i)});
        NEONRPC_UNROLL
        for (size_t k = 0; k < kCount; ++k) write(to[k] + i, results[k]);
      }
    };
    for (size_t column = 0; column < 3; ++column) {
      lines(Rows<const Real>{taps[column] + start, 3 * taps.stride},
            Rows<float>{half[0][column], 3 * kRun});
    }
    for (size_t row = 0; row < kCount; ++row) {
      lines(Rows<const float>{half[row][0], kRun}, matrices.from(row * kCount, start));
    }
  }
}

}  // namespace

Matrix WinogradKind::matrix(size_t inputs, size_t outputs, const void* data) const {
  return {static_cast<const float*>(data), inputs, round_up(outputs, kPanel), true,
          type == Type::kFloat16 ? Precision::kFloat16 : Precision::kFloat32};
}

void WinogradKind::transform(const Context& context, size_t inputs, size_t outputs,
                             const void* direct, void* out) const {
  const Matrix from = matrix(9 * inputs, outputs, direct), to = matrix(inputs, outputs);
  with_kind(*this, [&](auto algorithm, auto real) {
    using Real = decltype(real);
    for (size_t panel = 0; panel < divide_up(outputs, kPanel); ++panel) {
      context.stop_if_cancelled();
      transform_panel<decltype(algorithm), Real>(
          {reinterpret_cast<const Real*>(from.data + panel * from.panel_stride()), inputs * kPanel},
          {reinterpret_cast<Real*>(static_cast<float*>(out) + panel * to.panel_stride()),
           to.floats() * sizeof(float) / sizeof(Real)});
    }
  });
}

}  // namespace neonrpc
