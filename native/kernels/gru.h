// One GRU step. Gates are in the order update, reset, candidate.
#pragma once

#include "kernels/gemm.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {

struct GruStep {
  size_t batch, size;
  Activation gate_activation, activation;
  bool update_keeps_old;  // h' = u*h + (1-u)*c, as most frameworks have it; else (1-u)*h + u*c
  Rows<float> gates;      // in: the projected input and bias; out: the activated gates
  Rows<const float> previous;
  Rows<float> hidden;  // may be `previous`
  bool backwards = false;

  // c = activation(gates + (r*h) @ state_weight). Null weights stand for a state of zeros.
  template <class Weights>
  void reset_before(const Context& context, const Weights* gate_weight, const Weights* state_weight,
                    Rows<float> reset_hidden) const {
    if (gate_weight)
      multiply(context, {batch, previous, gates, gates, {}, backwards}, *gate_weight);
    each_row(context, [&](size_t row) {
      gate_activation(gates[row], 2 * size);
      simd::map(
          size, reset_hidden[row], [](simd::F32 r, simd::F32 h) { return r * h; },
          gates[row] + size, previous[row]);
    });
    const Rows<float> candidate = gates.from(0, 2 * size);
    if (state_weight) {
      multiply(context, {batch, reset_hidden, candidate, candidate, {}, backwards}, *state_weight);
    }
    each_row(context, [&](size_t row) { blend(row); });
  }

  // c = activation(gates + r * (h @ weight + bias)), with all three products taken at once.
  void reset_after(const Context& context, const PackedMatrix& weight, const float* bias,
                   Rows<float> products) const {
    multiply(context, {batch, previous, {bias, 0}, products, {}, backwards}, weight);
    each_row(context, [&](size_t row) {
      float *update = gates[row], *reset = update + size, *candidate = reset + size;
      simd::map(
          2 * size, update, [](simd::F32 a, simd::F32 b) { return a + b; }, update, products[row]);
      gate_activation(update, 2 * size);
      simd::map(
          size, candidate, [](simd::F32 r, simd::F32 p, simd::F32 c) { return simd::fma(r, p, c); },
          reset, products[row] + 2 * size, candidate);
      blend(row);
    });
  }

 private:
  template <class Task>
  void each_row(const Context& context, const Task& task) const {
    parallel_for(context, threads_for(context, 24.0 * batch * size), batch, task);
  }

  void blend(size_t row) const {
    float* candidate = gates[row] + 2 * size;
    activation(candidate, size);
    const float* kept = update_keeps_old ? previous[row] : candidate;
    const float* other = update_keeps_old ? candidate : previous[row];
    const auto mix = [](simd::F32 u, simd::F32 a, simd::F32 b) {
      return simd::fma(u, a, (1.0f - u) * b);
    };
    simd::map(size, hidden[row], mix, gates[row], kept, other);
  }
};

}  // namespace neonrpc
