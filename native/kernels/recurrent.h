// One direction of one GRU or LSTM layer, over whole sequences.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/gates.h"
#include "kernels/gemm.h"

namespace neonrpc {

enum class CellKind { kGruResetBefore, kGruResetAfter, kLstm };

// Gates are in the order of gru.h and lstm.h. Matrices are packed, and optional arrays are null.
struct CellOperands {
  Rows<const float> x;     // row step * batch + sequence
  const float* input;      // [inputs, gates * size]
  const float* hidden;     // [outputs, gates * size]; without the candidate if that is apart
  const float* second;     // a reset-before GRU's candidate, or an LSTM's projection
  const float* bias;       // added to the projected input
  const float* extra;      // a reset-after GRU's hidden bias, or an LSTM's peepholes
  const int32_t* lengths;  // of each sequence
  const float *first_hidden, *first_cell;  // [batch, outputs] and [batch, size]
  Rows<float> y;                           // as x; zero past a sequence's length
  float *last_hidden, *last_cell;
};

struct Cell {
  CellKind kind;
  bool reverse, couples_gates;
  size_t steps, batch, inputs, size, outputs;
  float cell_clip;
  GateActivation gate_activation, activation;
  Activation output_activation;
  std::array<Precision, 3> precisions;  // of the input, hidden and second matrices

  bool is_lstm() const { return kind == CellKind::kLstm; }
  size_t width() const { return (is_lstm() ? 4 : 3) * size; }
  Matrix input_matrix(const float* data = nullptr) const {
    return {data, inputs, width(), true, precisions[0]};
  }
  Matrix hidden_matrix(const float* data = nullptr) const {
    return {data, outputs, kind == CellKind::kGruResetBefore ? 2 * size : width(), true,
            precisions[1]};
  }
  Matrix second_matrix(const float* data = nullptr) const {
    return {data, size, outputs, true, precisions[2]};
  }
  double work() const { return double(steps) * batch * (inputs + outputs + 16) * width(); }

  ScratchSize scratch_size() const;
  // Callers that alternate `parity` find the most recent weights still cached.
  void run(const Context& context, const CellOperands& operands, bool parity,
           Scratch scratch) const;

 private:
  void run_slice(const Context& context, const CellOperands& operands, bool parity, size_t first,
                 size_t count, float* scratch) const;
  void step(const Context& context, const CellOperands& operands, size_t count, Rows<float> gates,
            Rows<float> hidden, Rows<float> cell, Rows<float> spare, bool backwards) const;
};

}  // namespace neonrpc
