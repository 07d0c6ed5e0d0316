// Converts a picture's colours, scales it, crops or pads it, and lays it out, a few rows at a time.
#pragma once

#include <memory>

#include "kernels/interpolate.h"
#include "kernels/types.h"

namespace neonrpc {

enum class PixelFormat { kPacked, kNv12, kI420, kYuyv };

// R, G and B are luma * (Y - black), plus these shares of U - 128 and V - 128.
struct Colours {
  uint8_t black;
  float luma, red_v, green_u, green_v, blue_u;
  bool blue_first;
};

// Along one axis: `count` scaled pixels from `first` go after `before` others, of `total` in all.
struct Span {
  size_t first, count, before, total;
};

// If the width changes, it is scaled by a filter of two taps, with the bits that a Resizer gives.
// Otherwise the height must stay too.
struct Picture {
  PixelFormat format;
  size_t stride;  // between the source's rows, in bytes
  Colours colours;
  Resize resize;  // its planes are the batch
  Span rows, columns;
  uint8_t fill;
  bool channels_first;
  Type type;  // of the result: uint8 or float32

  bool is_scaled() const { return resize.horizontal.in != resize.horizontal.out; }
  size_t source_bytes() const {
    const bool has_chroma_rows = format == PixelFormat::kNv12 || format == PixelFormat::kI420;
    return stride * (has_chroma_rows ? resize.vertical.in / 2 * 3 : resize.vertical.in);
  }
  size_t result_size() const { return rows.total * columns.total * resize.channels; }
  double work() const {
    return resize.planes * (8.0 * result_size() + 16.0 * rows.count * resize.in_row());
  }
  ScratchSize scratch_size() const;
};

// The tables for one Picture. Threads may share it.
class Painter {
 public:
  static std::unique_ptr<Painter> make(const Context& context, const Picture& picture);
  virtual ~Painter() = default;
  // `table` may be null. It is [channels][256], and gives the float that each byte becomes.
  virtual void run(const Context& context, const uint8_t* x, const float* table, void* out,
                   Scratch scratch) const = 0;
};

}  // namespace neonrpc
