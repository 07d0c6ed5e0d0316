// Resizes images laid out as [planes, height, width, channels].
#pragma once

#include <memory>

#include "kernels/interpolate/taps.h"
#include "runtime/context.h"
#include "runtime/scratch.h"

namespace neonrpc {

struct Resize {
  size_t planes, channels;
  Axis vertical, horizontal;
  ResizeRules rules;

  size_t in_row() const { return horizontal.in * channels; }
  size_t out_row() const { return horizontal.out * channels; }

  // Upper bounds, as doubles so that an absurd request cannot overflow them.
  double table_bytes() const;
  double scratch_bytes() const;  // for each thread
  size_t turned_bytes() const;   // of that, for rows that are turned on their side
};

// The tables for one resize of float or uint8_t pixels. Threads may share it. Axes and rows must
// be shorter than 2^31, and not empty.
template <class Pixel>
class Resizer {
 public:
  static std::unique_ptr<Resizer> make(const Context& context, const Resize& resize);
  virtual ~Resizer() = default;
  virtual void run(const Context& context, const Pixel* x, Pixel* out, Scratch scratch) const = 0;
};

}  // namespace neonrpc
