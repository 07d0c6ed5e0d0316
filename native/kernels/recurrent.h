// One direction of one GRU or LSTM layer, over whole sequences.
#pragma once

#include <atomic>
#include <vector>

#include "kernels/gemm.h"

namespace neonrpc {

enum class CellKind { kGruResetBefore, kGruResetAfter, kLstm };

// Gates are in the order of gru.h and lstm.h. Optional arrays are null when absent.
struct CellWeights {
  CellKind kind;
  bool reverse;
  Matrix input, hidden;  // [inputs, gates * size] and [outputs, gates * size]
  const float *input_bias, *hidden_bias, *peepholes;
  Matrix projection;  // [size, outputs]
  float cell_clip;
  Activation gate_activation, activation, output_activation;
};

struct Sequences {
  size_t steps, batch;
  const size_t* lengths;  // each at most `steps`, or null
  Rows<const float> x;    // row step * batch + sequence
  Rows<float> y;          // the same; zero past a sequence's length
  float *hidden, *cell;   // [batch, outputs] and [batch, size]: initial in, final out
};

class Cell {
 public:
  explicit Cell(const CellWeights& weights);

  bool is_lstm() const { return kind_ == CellKind::kLstm; }
  size_t inputs() const { return input_.depth(); }
  size_t size() const { return size_; }
  size_t outputs() const { return hidden_.depth(); }

  static double scratch_bytes(size_t threads, size_t steps, size_t batch, size_t inputs,
                              size_t size, size_t outputs);
  void run(const Context& context, const Sequences& sequences) const;

 private:
  void run_slice(const Context& context, const Sequences& sequences, size_t first,
                 size_t batch) const;
  void step(const Context& context, size_t batch, Rows<float> gates, Rows<float> hidden,
            Rows<float> cell, Rows<float> scratch, bool backwards) const;

  CellKind kind_;
  bool reverse_;
  size_t size_;
  PackedMatrix input_, hidden_, candidate_, projection_;
  std::vector<float> input_bias_, hidden_bias_, peepholes_;
  float cell_clip_;
  Activation gate_activation_, activation_, output_activation_;
  mutable std::atomic<size_t> calls_{0};
};

}  // namespace neonrpc
