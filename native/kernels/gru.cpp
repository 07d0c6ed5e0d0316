#include "kernels/gru.h"

#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {

using namespace simd;

void GruStep::reset_before(const Context& context, const Matrix& gate_weight,
                           const Matrix& state_weight, Rows<float> reset_hidden) const {
  const size_t threads = threads_for(context, 24.0 * batch * size);
  if (gate_weight.data)
    multiply(context, {batch, previous, gates, gates, {}, backwards}, gate_weight);
  parallel_for(context, threads, batch, [&](size_t row) {
    gate_activation(gates[row], 2 * size);
    map(
        size, reset_hidden[row], [](F32 r, F32 h) { return r * h; }, gates[row] + size,
        previous[row]);
  });
  const Rows<float> candidate = gates.from(0, 2 * size);
  if (state_weight.data) {
    multiply(context, {batch, reset_hidden, candidate, candidate, {}, backwards}, state_weight);
  }
  parallel_for(context, threads, batch, [&](size_t row) { blend(row); });
}

void GruStep::reset_after(const Context& context, const Matrix& weight, const float* bias,
                          Rows<float> products) const {
  multiply(context, {batch, previous, {bias, 0}, products, {}, backwards}, weight);
  parallel_for(context, threads_for(context, 24.0 * batch * size), batch, [&](size_t row) {
    float *update = gates[row], *reset = update + size, *candidate = reset + size;
    map(2 * size, update, [](F32 a, F32 b) { return a + b; }, update, products[row]);
    gate_activation(update, 2 * size);
    map(
        size, candidate, [](F32 r, F32 p, F32 c) { return fma(r, p, c); }, reset,
        products[row] + 2 * size, candidate);
    blend(row);
  });
}

void GruStep::blend(size_t row) const {
  float* candidate = gates[row] + 2 * size;
  activation(candidate, size);
  const float* kept = update_keeps_old ? previous[row] : candidate;
  const float* other = update_keeps_old ? candidate : previous[row];
  const auto mix = [](F32 u, F32 a, F32 b) { return fma(u, a, (1.0f - u) * b); };
  map(size, hidden[row], mix, gates[row], kept, other);
}

}  // namespace neonrpc
