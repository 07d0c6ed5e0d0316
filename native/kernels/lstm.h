// One LSTM step. Gates are in the order candidate, input, forget, output.
#pragma once

#include "kernels/gates.h"
#include "kernels/gemm.h"

namespace neonrpc {

struct LstmStep {
  size_t batch, size;
  GateActivation gate_activation, activation;
  Activation output_activation;
  const float* peepholes;  // [3, size] for input, forget and output, or null
  float cell_clip;         // positive; infinity clips nothing
  Rows<float> gates;       // the projected input and bias; overwritten
  Rows<const float> previous;
  Rows<float> cell;    // updated in place
  Rows<float> hidden;  // may be `previous`
  bool backwards = false;
  bool couples_gates = false;  // the forget gate is 1 less the input gate

  // An absent weight stands for a previous state of zeros.
  void run(const Context& context, const Matrix& weight) const;

 private:
  void peep(float* gate, size_t index, const float* c) const;
  void update(float* candidate, float* c, float* h) const;
};

}  // namespace neonrpc
