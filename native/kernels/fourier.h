// Discrete Fourier transforms of any length, unscaled in both directions.
//
// Rows go through together, one to a lane. A row that goes alone has the same operations done to it
// in the same order, so its bits depend neither on its neighbours nor on the back end.
#pragma once

#include <vector>

#include "kernels/strides.h"
#include "runtime/context.h"
#include "runtime/scratch.h"

namespace neonrpc {

// A complex number is two floats. A real signal's spectrum is its first length / 2 + 1 bins.
struct Fourier {
  size_t length;
  bool real, inverse;
  size_t rows, stride;  // of the input, whose rows may overlap

  size_t signal_size() const { return real ? length : 2 * length; }
  size_t spectrum_size() const { return 2 * (real ? length / 2 + 1 : length); }
  size_t in_row() const { return inverse ? spectrum_size() : signal_size(); }
  size_t out_row() const { return inverse ? signal_size() : spectrum_size(); }
  // A real signal of even length is transformed as half as many complex numbers.
  bool is_halved() const { return real && length % 2 == 0; }
  size_t points() const { return is_halved() ? length / 2 : length; }

  double work() const;
  ScratchSize scratch_size(size_t out_row) const;
};

// Kaldi's energies. A frame of `size` loses its mean, is pre-emphasised, windowed and padded with
// zeros. Each filter then weighs the power of `count` bins from `first`.
struct Filterbank {
  size_t size;
  float preemphasis;
  Shape first, count;
};

// The table for one Fourier. Threads may share it.
class Transformer {
 public:
  struct Root {
    float real, imaginary;
  };

  Transformer(const Context& context, const Fourier& fourier);

  void run(const Context& context, const float* x, float* out, Scratch scratch) const;
  // For a real, forward transform. `weights` has those of each filter in turn.
  void run(const Context& context, const Filterbank& bank, const float* x, const float* window,
           const float* weights, float* out, Scratch scratch) const;

 private:
  Fourier fourier_;
  std::vector<Root> roots_;  // exp(-2 pi i k / length)
};

// Adds frames that are `hop` apart onto a tail of size - hop, oldest first, so that any split into
// calls gives the same bits. Each result is frames * hop finished samples, and then the next tail.
void overlap_add(const Context& context, size_t signals, size_t frames, size_t size, size_t hop,
                 const float* x, const float* tails, float* out);

}  // namespace neonrpc
