// One LSTM step. Gates are in the order candidate, input, forget, output.
#pragma once

#include "kernels/gemm.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {

struct LstmStep {
  size_t batch, size;
  Activation gate_activation, activation, output_activation;
  const float* peepholes;  // [3, size] for input, forget and output, or null
  float cell_clip;         // positive; infinity clips nothing
  Rows<float> gates;       // the projected input and bias; overwritten
  Rows<const float> previous;
  Rows<float> cell;    // updated in place
  Rows<float> hidden;  // may be `previous`
  bool backwards = false;

  // A null weight stands for a previous state of zeros.
  template <class Weights>
  void run(const Context& context, const Weights* weight) const {
    if (weight) multiply(context, {batch, previous, gates, gates, {}, backwards}, *weight);
    parallel_for(context, threads_for(context, 48.0 * batch * size), batch,
                 [&](size_t row) { update(gates[row], cell[row], hidden[row]); });
  }

 private:
  void peep(float* gate, size_t index, const float* c) const {
    const auto add = [](simd::F32 p, simd::F32 state, simd::F32 g) {
      return simd::fma(p, state, g);
    };
    simd::map(size, gate, add, peepholes + index * size, c, gate);
  }

  void update(float* candidate, float* c, float* h) const {
    using simd::F32;
    float *input = candidate + size, *forget = input + size, *output = forget + size;
    if (peepholes) {
      peep(input, 0, c);
      peep(forget, 1, c);
    }
    activation(candidate, size);
    gate_activation(input, (peepholes ? 2 : 3) * size);
    const auto next_cell = [limit = cell_clip](F32 g, F32 i, F32 f, F32 old) {
      return simd::at_least(simd::at_most(simd::fma(f, old, i * g), limit), -limit);
    };
    simd::map(size, c, next_cell, candidate, input, forget, c);
    if (peepholes) {
      peep(output, 2, c);
      gate_activation(output, size);
    }
    std::memcpy(h, c, size * sizeof(float));
    output_activation(h, size);
    simd::map(size, h, [](F32 o, F32 squashed) { return o * squashed; }, output, h);
  }
};

}  // namespace neonrpc
