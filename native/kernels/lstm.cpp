#include "kernels/lstm.h"

#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {

using namespace simd;

void LstmStep::run(const Context& context, const Matrix& weight) const {
  if (weight.data) multiply(context, {batch, previous, gates, gates, {}, backwards}, weight);
  parallel_for(context, threads_for(context, 48.0 * batch * size), batch,
               [&](size_t row) { update(gates[row], cell[row], hidden[row]); });
}

void LstmStep::peep(float* gate, size_t index, const float* c) const {
  const auto add = [](F32 p, F32 state, F32 g) { return fma(p, state, g); };
  map(size, gate, add, peepholes + index * size, c, gate);
}

void LstmStep::update(float* candidate, float* c, float* h) const {
  float *input = candidate + size, *forget = input + size, *output = forget + size;
  if (peepholes) {
    peep(input, 0, c);
    peep(forget, 1, c);
  }
  activation(candidate, size);
  gate_activation(input, (peepholes ? 2 : 3) * size);
  if (couples_gates) map(size, forget, [](F32 i) { return 1.0f - i; }, input);
  const auto next_cell = [limit = cell_clip](F32 g, F32 i, F32 f, F32 old) {
    return at_least(at_most(fma(f, old, i * g), limit), -limit);
  };
  map(size, c, next_cell, candidate, input, forget, c);
  if (peepholes) {
    peep(output, 2, c);
    gate_activation(output, size);
  }
  output_activation(c, size, h);
  map(size, h, [](F32 o, F32 squashed) { return o * squashed; }, output, h);
}

}  // namespace neonrpc
