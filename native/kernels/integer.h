// The kernels of quantised graphs. A tensor holds levels: signed bytes, each of which stands for
// (level - zero) * scale. Sums of levels are exact, and rounding is to nearest, ties to even.
#pragma once

#include <cstdint>

#include "kernels/elementwise.h"
#include "kernels/types.h"
#include "kernels/window.h"
#include "runtime/context.h"

namespace neonrpc {

// Of a result: its zero point, and the levels between which it is held, in either order.
struct Limits {
  int8_t zero, one_end, other_end;
};

struct IntegerOperands {
  const int8_t *x, *weights;
  const float *bias, *residual;  // either may be null
  int8_t x_zero;
  const float* scales;
  const Limits* limits;
  const int8_t* table;  // may be null
  void* out;
};

// A convolution, or with a window of one pixel a matrix product. The padding is x's zero point, and
// the output is [image, row, column, channel]. For each type of result it is:
//
//   int32    the sums, of x and the weights less their zero points
//   float32  activation(sums * scales + bias + residual)
//   int8     table[sums * scales + bias, rounded and held to the limits]
struct IntegerConv {
  Windows windows;
  size_t outputs, groups;
  Type result;
  Activation activation;

  size_t depth() const { return windows.taps() * (windows.channels / groups); }
  ScratchSize scratch_size() const;
  void run(const Context& context, const IntegerOperands& operands, Scratch scratch) const;
};

// Each channel by itself, with no more taps than int32 can sum.
struct IntegerDepthwiseConv : IntegerConv {
  static constexpr size_t kMostTaps = 1 << 15;

  ScratchSize scratch_size() const;
  void run(const Context& context, const IntegerOperands& operands, Scratch scratch) const;
};

// Packs weights of [outputs, depth], and a zero point for each output.
struct IntegerPacking {
  size_t outputs, depth, groups;
  bool is_depthwise;

  size_t bytes() const;
  void run(const Context& context, const int8_t* weights, const int8_t* zeros, int8_t* out) const;
};

// What a tensor's levels stand for.
struct Coding {
  float scale;
  int8_t zero;
};

// These take runs of `count` elements. NaN gets the lowest level, as in onnxruntime.
void quantise(const float* x, size_t count, Coding coding, int8_t* out);
void dequantise(const int8_t* x, size_t count, Coding coding, float* out);
void add_levels(const int8_t* a, Coding of_a, const int8_t* b, Coding of_b, size_t count,
                float scale, Limits limits, int8_t* out);
// Entry i of the table is for the level whose bits are i. `out` may be x.
void look_up_levels(const int8_t* table, const int8_t* x, size_t count, int8_t* out);
// Between int8 and the uint8 that is 128 more.
void flip_levels(const int8_t* x, size_t count, int8_t* out);

}  // namespace neonrpc
