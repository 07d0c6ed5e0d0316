#include <array>

#include "kernels/integer/rounding.h"

namespace neonrpc {
namespace {

using namespace simd;

// Calls function(out, in...) for each 16 elements. The last few go by way of copies.
template <class Function, class Out, class... In>
NEONRPC_INLINE void map_levels(size_t count, Function function, Out* out, const In*... in) {
  for (; count >= kLevels; count -= kLevels, out += kLevels, ((in += kLevels), ...)) {
    function(out, in...);
  }
  if (count == 0) return;
  const auto padded = [count](const auto* from) {
    std::array<std::decay_t<decltype(*from)>, kLevels> last{};
    std::copy_n(from, count, last.data());
    return last;
  };
  Out last[kLevels];
  function(last, padded(in).data()...);
  std::copy_n(last, count, out);
}

}  // namespace

void quantise(const float* x, size_t count, Coding coding, int8_t* out) {
  const auto with = [&](auto quotient) {
    const auto function = [=](int8_t* to, const float* from) {
      F32 steps[kLevelVectors];
      NEONRPC_UNROLL
      for (size_t v = 0; v < kLevelVectors; ++v) steps[v] = quotient(load(from + v * kLanes));
      store(to, round_to_levels(steps, coding.zero));
    };
    map_levels(count, function, out, x);
  };
  const float scale = coding.scale, inverse = 1 / scale, most = 256 * scale;
  if (scale > 0x1p-60f && scale < 0x1p60f) {
    // With its remainder put back, a product by the inverse is the very quotient, and far quicker.
    return with([=](F32 real) {
      real = at_most(select(I32(real > -most), real, splat(-most)), most);
      const F32 rough = real * inverse;
      return fma(fma(rough, splat(-scale), real), splat(inverse), rough);
    });
  }
  with([=](F32 real) {
    const F32 quotient = real / scale;
    return select(I32(quotient == quotient), quotient, splat(-256));
  });
}

void dequantise(const int8_t* x, size_t count, Coding coding, float* out) {
  const auto function = [=](float* to, const int8_t* from) {
    F32 steps[kLevelVectors];
    centred(load<Levels>(from), coding.zero, steps);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kLevelVectors; ++v) store(to + v * kLanes, steps[v] * coding.scale);
  };
  map_levels(count, function, out, x);
}

void add_levels(const int8_t* a, Coding of_a, const int8_t* b, Coding of_b, size_t count,
                float scale, Limits limits, int8_t* out) {
  const F32 for_a = tamed(splat(of_a.scale / scale)), for_b = tamed(splat(of_b.scale / scale));
  const Rounding rounding(limits);
  const auto function = [=](int8_t* to, const int8_t* first, const int8_t* second) {
    F32 steps[kLevelVectors], others[kLevelVectors];
    centred(load<Levels>(first), of_a.zero, steps);
    centred(load<Levels>(second), of_b.zero, others);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kLevelVectors; ++v) steps[v] = fma(others[v], for_b, steps[v] * for_a);
    store(to, rounding.clamp(rounding.round(steps)));
  };
  map_levels(count, function, out, a, b);
}

void look_up_levels(const int8_t* table, const int8_t* x, size_t count, int8_t* out) {
  look_up(table, x, count, out);
}

void flip_levels(const int8_t* x, size_t count, int8_t* out) {
  const auto function = [](int8_t* to, const int8_t* from) {
    store(to, load<Levels>(from) ^ INT8_MIN);
  };
  map_levels(count, function, out, x);
}

}  // namespace neonrpc
