// The elementwise functions that float16 is good enough for.
#include "kernels/elementwise.h"
#include "runtime/processor.h"
#include "simd/simd.h"

namespace neonrpc {

#if NEONRPC_IS_NEON
namespace {

using namespace simd;

F16 add(F16 a, F16 b) { return a + b; }
F16 sub(F16 a, F16 b) { return a - b; }
F16 mul(F16 a, F16 b) { return a * b; }
F16 div(F16 a, F16 b) { return a / b; }
F16 least(F16 a, F16 b) { return minimum(a, b); }
F16 greatest(F16 a, F16 b) { return maximum(a, b); }
F16 multiply_add(F16 a, F16 b, F16 c) { return fma(a, b, c); }
F16 relu(F16 x) { return rectify(x); }

F16 clip(F16 x, F16 low, F16 high) { return minimum(maximum(x, low), high); }
F16 leaky_relu(F16 x, F16 alpha, F16) { return fma(minimum(x, F16{}), alpha, rectify(x)); }
F16 hard_sigmoid(F16 x, F16 alpha, F16 beta) {
  return minimum(rectify(fma(x, alpha, beta)), splat_half(1));
}
F16 hard_swish(F16 x, F16 alpha, F16 beta) { return x * hard_sigmoid(x, alpha, beta); }

// With |x| = n ln 2 + r and e = exp(-|x|) = 2^-n exp(-r), it is 1 / (1 + e), or e times that. The
// error is below 0.0015. Beyond 10, 2^-n has an exponent of all zeros, which makes e 0.
NEONRPC_INLINE F16 sigmoid(F16 x) {
  const auto number = splat_half;
  const F16 size = minimum(abs(x), number(10.4f)), rounder = number(1536 + 15);
  const F16 rounded = fma(size, number(-1.442695f), rounder);
  const F16 r = fma(rounded - rounder, number(0.693147f), size);
  const F16 power = from_bits(bits_of(rounded) << 10);
  const F16 slope = fma(fma(r, number(-0.1666f), number(0.504f)), r, number(-1));
  const F16 e = fma(power * r, slope, power), sum = e + number(1);
  const F16 rough = fma(fma(e, number(0.3232f), number(-0.8081f)), e, number(0.9899f));
  const F16 share = rough * reciprocal_step(sum, rough);
  const uint16x8_t is_negative = vcltzq_s16(int16x8_t(bits_of(x)));
  return from_bits(vbslq_u16(is_negative, bits_of(e * share), bits_of(share)));
}
NEONRPC_INLINE F16 silu(F16 x) { return x * sigmoid(x); }

template <auto kFunction, size_t... kOperand>
void run_plain(size_t count, Half* out, const Half* const* in, Parameters) {
  map(
      count, out, [](auto... x) __attribute__((always_inline)) { return kFunction(x...); },
      in[kOperand]...);
}

template <auto kCurve>
void run_curve(size_t count, Half* out, const Half* const* in, Parameters parameters) {
  const F16 alpha = splat_half(parameters.alpha), beta = splat_half(parameters.beta);
  map(count, out, [=](F16 x) { return kCurve(x, alpha, beta); }, in[0]);
}

constexpr std::pair<std::string_view, ElementwiseOf<Half>> kFunctions[] = {
    {"add", run_plain<add, 0, 1>},
    {"sub", run_plain<sub, 0, 1>},
    {"mul", run_plain<mul, 0, 1>},
    {"div", run_plain<div, 0, 1>},
    {"minimum", run_plain<least, 0, 1>},
    {"maximum", run_plain<greatest, 0, 1>},
    {"fma", run_plain<multiply_add, 0, 1, 2>},
    {"relu", run_plain<relu, 0>},
    {"sigmoid", run_plain<sigmoid, 0>},
    {"silu", run_plain<silu, 0>},
    {"clip", run_curve<clip>},
    {"leaky_relu", run_curve<leaky_relu>},
    {"hard_sigmoid", run_curve<hard_sigmoid>},
    {"hard_swish", run_curve<hard_swish>},
};

}  // namespace

bool computes_in_halves() { return has_half_arithmetic(); }

ElementwiseOf<Half> find_half_function(std::string_view name) {
  for (const auto& [known, run] : kFunctions) {
    if (known == name) return run;
  }
  return nullptr;
}
#else
bool computes_in_halves() { return false; }
ElementwiseOf<Half> find_half_function(std::string_view) { return nullptr; }
#endif

}  // namespace neonrpc
