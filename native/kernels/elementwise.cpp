#include "kernels/elementwise.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/math/curves.h"
#include "kernels/math/erf.h"
#include "kernels/math/exp.h"
#include "kernels/math/log.h"
#include "kernels/math/pow.h"
#include "kernels/math/sigmoid.h"
#include "kernels/math/sincos.h"
#include "kernels/math/tanh.h"

namespace neonrpc {
namespace {

using namespace simd;

F32 identity(F32 x) { return x; }
F32 neg(F32 x) { return -x; }
F32 relu(F32 x) { return rectify(x); }
F32 magnitude(F32 x) { return abs(x); }
F32 least(F32 a, F32 b) { return minimum(a, b); }
F32 greatest(F32 a, F32 b) { return maximum(a, b); }
F32 add(F32 a, F32 b) { return a + b; }
F32 sub(F32 a, F32 b) { return a - b; }
F32 mul(F32 a, F32 b) { return a * b; }
F32 div(F32 a, F32 b) { return a / b; }
F32 multiply_add(F32 a, F32 b, F32 c) { return fma(a, b, c); }

template <auto kFunction, size_t... kOperand>
void run_plain(size_t count, float* out, const float* const* in, Parameters) {
  map(count, out, [](auto... x) { return kFunction(x...); }, in[kOperand]...);
}

template <auto kCurve>
void run_curve(size_t count, float* out, const float* const* in, Parameters parameters) {
  const F32 alpha = splat(parameters.alpha), beta = splat(parameters.beta);
  map(count, out, [=](F32 x) { return kCurve(x, alpha, beta); }, in[0]);
}

template <class Math, class... Floats>
[[gnu::noinline]] void run_vectors(size_t count, float* out, const Floats*... in) {
  const auto one = [](auto... x) {
    return any_above(Math::rarity(x...), Math::kUsual) ? Math::general(x...) : Math::common(x...);
  };
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, one(load(in + i)...));
  if (i < count) store_first(out + i, one(load_first(in + i, count - i)...), count - i);
}

// A group of vectors shares one test for rare inputs, and they hide each other's latency.
template <class Math>
constexpr size_t kGroup = Math::kInFlight * kLanes;

// Stops before the first group with a rare input. It calls nothing, so constants stay in registers.
template <class Math, class... Floats>
[[gnu::noinline]] size_t run_common(size_t count, float* out, const Floats*... in) {
  size_t left = count;
  for (; left >= kGroup<Math>;
       left -= kGroup<Math>, out += kGroup<Math>, ((in += kGroup<Math>), ...)) {
    U32 rarest = Math::rarity(load(in)...);
    NEONRPC_UNROLL
    for (size_t i = 1; i < Math::kInFlight; ++i)
      rarest = greater(rarest, Math::rarity(load(in + i * kLanes)...));
    if (any_above(rarest, Math::kUsual)) break;
    F32 results[Math::kInFlight];
    NEONRPC_UNROLL
    for (size_t i = 0; i < Math::kInFlight; ++i)
      results[i] = Math::common(load(in + i * kLanes)...);
    NEONRPC_UNROLL
    for (size_t i = 0; i < Math::kInFlight; ++i) store(out + i * kLanes, results[i]);
  }
  return count - left;
}

template <class Math, size_t... kOperand>
void run_guarded(size_t count, float* out, const float* const* in, Parameters) {
  for (size_t done = 0; done < count; done += kGroup<Math>) {
    done += run_common<Math>(count - done, out + done, (in[kOperand] + done)...);
    if (done == count) return;
    run_vectors<Math>(std::min(kGroup<Math>, count - done), out + done, (in[kOperand] + done)...);
  }
}

constexpr Function kFunctions[] = {
    {"identity", 1, run_plain<identity, 0>},
    {"exp", 1, run_guarded<math::Exp, 0>},
    {"log", 1, run_guarded<math::Log, 0>},
    {"sin", 1, run_guarded<math::Sin, 0>},
    {"cos", 1, run_guarded<math::Cos, 0>},
    {"tanh", 1, run_plain<math::tanh, 0>},
    {"sigmoid", 1, run_guarded<math::Sigmoid, 0>},
    {"silu", 1, run_guarded<math::Silu, 0>},
    {"relu", 1, run_plain<relu, 0>},
    {"sqrt", 1, run_plain<simd::sqrt, 0>},
    {"abs", 1, run_plain<magnitude, 0>},
    {"neg", 1, run_plain<neg, 0>},
    {"add", 2, run_plain<add, 0, 1>},
    {"sub", 2, run_plain<sub, 0, 1>},
    {"mul", 2, run_plain<mul, 0, 1>},
    {"div", 2, run_plain<div, 0, 1>},
    {"pow", 2, run_guarded<math::Pow, 0, 1>},
    {"minimum", 2, run_plain<least, 0, 1>},
    {"maximum", 2, run_plain<greatest, 0, 1>},
    {"fma", 3, run_plain<multiply_add, 0, 1, 2>},
    {"erf", 1, run_plain<math::erf, 0>},
    {"gelu", 1, run_plain<math::gelu, 0>},
    {"gelu_tanh", 1, run_plain<math::gelu_tanh, 0>},
    {"softplus", 1, run_plain<math::softplus, 0>},
    {"softsign", 1, run_plain<math::softsign, 0>},
    {"floor", 1, run_plain<simd::floor, 0>},
    {"ceil", 1, run_plain<math::ceil, 0>},
    {"round", 1, run_plain<math::round, 0>},
    {"sign", 1, run_plain<math::sign, 0>},
    {"affine", 1, run_curve<math::affine>},
    {"clip", 1, run_curve<math::clip>},
    {"elu", 1, run_curve<math::elu>},
    {"hard_sigmoid", 1, run_curve<math::hard_sigmoid>},
    {"hard_swish", 1, run_curve<math::hard_swish>},
    {"leaky_relu", 1, run_curve<math::leaky_relu>},
    {"scaled_tanh", 1, run_curve<math::scaled_tanh>},
    {"thresholded_relu", 1, run_curve<math::thresholded_relu>},
};

}  // namespace

const Function& find_function(std::string_view name) {
  for (const Function& function : kFunctions) {
    if (function.name == name) return function;
  }
  throw std::invalid_argument("unknown function " + std::string(name));
}

Activation::Activation(std::string_view name, Parameters parameters) : parameters_(parameters) {
  const Function& function = find_function(name);
  if (function.arity != 1) throw std::invalid_argument("an activation takes one operand");
  if (name != "identity") run_ = function.run;
  run_halves_ = find_half_function(name);
  if (name == "relu") ceiling_ = math::kInfinity;
  if (name == "clip" && parameters.alpha == 0 && !std::signbit(parameters.alpha)) {
    ceiling_ = parameters.beta;
  }
}

}  // namespace neonrpc
