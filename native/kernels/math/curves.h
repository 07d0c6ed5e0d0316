// The activations of ONNX graphs that are a few operations on top of the other functions.
#pragma once

#include "kernels/math/log.h"
#include "kernels/math/sigmoid.h"
#include "kernels/math/tanh.h"

namespace neonrpc::math {

inline F32 affine(F32 x, F32 alpha, F32 beta) { return fma(x, alpha, beta); }
inline F32 clip(F32 x, F32 low, F32 high) { return minimum(maximum(x, low), high); }
inline F32 leaky_relu(F32 x, F32 alpha, F32) { return select(I32(x < 0.0f), alpha * x, x); }
inline F32 thresholded_relu(F32 x, F32 alpha, F32) { return select(I32(x <= alpha), splat(0), x); }
inline F32 scaled_tanh(F32 x, F32 alpha, F32 beta) { return alpha * tanh(beta * x); }
inline F32 softsign(F32 x) { return x / (1.0f + abs(x)); }

inline F32 ceil(F32 x) { return -floor(-x); }
inline F32 sign(F32 x) {
  return select(I32(x > 0.0f), splat(1), select(I32(x < 0.0f), splat(-1), x));
}

// Ties go to even. From 2^23 on, a float has no bits left for a fraction.
inline F32 round(F32 x) {
  const F32 size = abs(x);
  return copy_sign(select(I32(size < 0x1p23f), (size + 0x1p23f) - 0x1p23f, size), x);
}

inline F32 hard_sigmoid(F32 x, F32 alpha, F32 beta) {
  return at_most(rectify(fma(x, alpha, beta)), 1.0f);
}
inline F32 hard_swish(F32 x, F32 alpha, F32 beta) { return x * hard_sigmoid(x, alpha, beta); }

// exp(x) - 1 = 2t / (1 - t) with t = tanh(x / 2), which cancels nothing for negative x.
inline F32 elu(F32 x, F32 alpha, F32) {
  const F32 t = tanh(0.5f * x);
  return select(I32(x < 0.0f), alpha * ((t + t) / (1.0f - t)), x);
}

// max(x, 0) + log(1 + u) with u = exp(-|x|). The last term restores what 1 + u rounds away.
inline F32 softplus(F32 x) {
  const F32 u = Exp::general(-abs(x)), sum = 1.0f + u;
  return rectify(x) + (Log::common(sum) + (u - (sum - 1.0f)) / sum);
}

// (1 + tanh z) / 2 is sigmoid(2z). Left of -10 the result is below 1e-36.
inline F32 gelu_tanh(F32 x) {
  x = at_least(x, -10.0f);
  const F32 twice = x * fma(x * x, splat(0.071354816f), splat(1.5957691f));
  return x * Sigmoid::common(at_least(twice, -86.0f));
}

}  // namespace neonrpc::math
