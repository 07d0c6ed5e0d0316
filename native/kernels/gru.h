// One GRU step. Gates are in the order update, reset, candidate.
#pragma once

#include "kernels/gates.h"
#include "kernels/gemm.h"

namespace neonrpc {

struct GruStep {
  size_t batch, size;
  GateActivation gate_activation, activation;
  bool update_keeps_old;  // h' = u*h + (1-u)*c, as most frameworks have it; else (1-u)*h + u*c
  Rows<float> gates;      // in: the projected input and bias; out: the activated gates
  Rows<const float> previous;
  Rows<float> hidden;  // may be `previous`
  bool backwards = false;

  // c = activation(gates + (r*h) @ state_weight). Absent weights stand for a state of zeros.
  void reset_before(const Context& context, const Matrix& gate_weight, const Matrix& state_weight,
                    Rows<float> reset_hidden) const;

  // c = activation(gates + r * (h @ weight + bias)), with all three products taken at once.
  void reset_after(const Context& context, const Matrix& weight, const float* bias,
                   Rows<float> products) const;

 private:
  void blend(size_t row) const;
};

}  // namespace neonrpc
