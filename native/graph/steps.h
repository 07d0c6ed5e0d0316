// Every kind of step, with its operands in order. Those in brackets are optional, and they are
// float32 unless it says otherwise or is given a type. Sizes and strides count elements, and no
// output is empty.
#pragma once

#include "graph/step.h"
#include "kernels/attention.h"
#include "kernels/conv2d.h"
#include "kernels/formula.h"
#include "kernels/fourier.h"
#include "kernels/integer.h"
#include "kernels/interpolate.h"
#include "kernels/normalise.h"
#include "kernels/picture.h"
#include "kernels/pool.h"
#include "kernels/recurrent.h"
#include "kernels/reduce.h"
#include "kernels/typed.h"
#include "kernels/winograd.h"

namespace neonrpc {

// Of a scale, and the zero point that follows it.
inline Coding coding_at(Operands at, size_t index) {
  return {*at[index], *at.as<int8_t>(index + 1)};
}

// each source, out. The sources are laid out alike, and each goes to its own offset.
SharedStep copy_step(Type type, const Shape& shape, const Shape& from, const Shape& to,
                     const Shape& offsets);
// x, int32 indices, out
SharedStep take_step(Type type, size_t outer, size_t length, size_t inner, size_t count);

// each operand, out
SharedStep formula_step(Type type, const Shape& shape, const std::vector<Shape>& strides,
                        std::vector<Instruction> instructions);
// x, bias, out
SharedStep add_bias_step(size_t rows, size_t width, size_t start, size_t end);
// x, out
SharedStep softmax_step(size_t outer, size_t length, size_t inner);
SharedStep reduce_step(Reduction kind, size_t outer, size_t length, size_t inner);
// x, epsilon, [scale], [bias], out
SharedStep normalise_step(const Normalisation& how);
// queries, keys, values, [scale], [mask], out
SharedStep attention_step(const Attention& attention);

// each operand, out. These have the types that they are given.
SharedStep cast_step(Type from, Type to, const Shape& shape, const std::vector<Shape>& strides);
// From float32 to float16 arithmetic, so an overflow throws BeyondRange.
SharedStep narrow_step(const Shape& shape, const std::vector<Shape>& strides);
SharedStep exact_step(std::string_view function, Type type, const Shape& shape,
                      const std::vector<Shape>& strides);
SharedStep where_step(Type type, const Shape& shape, const std::vector<Shape>& strides);
SharedStep typed_reduce_step(std::string_view function, Type type, Lines lines);
SharedStep running_sum_step(Type type, Lines lines);
// bools, out. If any is false, it throws BeyondRange.
SharedStep require_step(size_t count, std::string fault);
// x, indices, out
SharedStep lookup_step(const Indexing& how);
// x, indices, updates, out
SharedStep scatter_step(std::string_view reduction, const Indexing& how);
// x, values, int64 indices
SharedStep top_k_step(const TopK& top);
// bools, int64 places, int64 counts
SharedStep non_zero_step(size_t rows, size_t length);
// boxes, scores, the most overlap, [the floor of scores], [each box's class], int64 kept
SharedStep suppress_step(const Suppression& how);

// matrices, packed. The shape is [matrices, depth, columns]. A weight that the precision cannot
// hold throws BeyondRange.
SharedStep pack_step(const Shape& shape, const Shape& strides, Precision precision);
// x, weights, [bias], [residual], out. x is [matrices, rows, depth], and each has its own weights.
SharedStep product_step(Type type, const Shape& shape, const Shape& strides, size_t columns,
                        bool packed, Precision precision, Activation activation);

// x, weights, [bias], [residual], out
SharedStep direct_conv_step(const Convolution& conv, Precision precision);
SharedStep depthwise_conv_step(const Convolution& conv);
SharedStep planar_conv_step(const Convolution& conv);
SharedStep planar_depthwise_conv_step(const Convolution& conv);
// x, weights, [bias], [residual], the transformed weights, out
SharedStep winograd_conv_step(const Convolution& conv, size_t tile, size_t above, size_t before,
                              size_t threads);
// x, the first's weights, [its bias], the second's weights, [its bias], [residual], out
SharedStep separable_conv_step(const Convolution& depthwise, const Convolution& pointwise,
                               Precision precision);
// weights, out
SharedStep winograd_weights_step(const WinogradWeights& shape);
SharedStep winograd_pack_step(const WinogradKind& kind, size_t inputs, size_t outputs);

// Levels, zero points, limits, tables and packed weights are int8.
// weights, their zero points, packed
SharedStep integer_pack_step(const IntegerPacking& packing);
// x, packed, [bias], [residual], x's zero point, [scales], [limits], [table], out
SharedStep integer_conv_step(const IntegerConv& conv, bool is_depthwise);
// x, scale, zero point, out
SharedStep quantise_step(size_t count);
SharedStep dequantise_step(size_t count);
// a and b, each with its scale and zero point; the result's scale, its limits, out
SharedStep integer_add_step(size_t count);
// x, table, out
SharedStep table_step(size_t count);
// x, out
SharedStep flip_step(Type from, Type to, size_t count);

// x, [its scale and zero point], [those of the result], out
SharedStep pool_step(const Pooling& pooling);
// x, out
SharedStep resize_step(Resize resize, Type type);
// uint8 x, [table], out
SharedStep picture_step(const Picture& picture);

// x, out
SharedStep fourier_step(const Fourier& fourier);
// x, window, weights, out
SharedStep filterbank_step(const Fourier& fourier, const Filterbank& bank);
// x, tails, out
SharedStep overlap_add_step(size_t signals, size_t frames, size_t size, size_t hop);

// The fields of CellOperands.
SharedStep cell_step(const Cell& cell, size_t x_stride, size_t y_stride);
// gates, [hidden], gate weight, state weight, [bias], next, activated gates, reset * hidden
SharedStep gru_step(size_t batch, size_t size, bool packed, bool origin_mode,
                    Activation gate_activation, Activation activation);
// gates, [hidden], [cell], weight, [bias], [peepholes], next hidden, next cell
SharedStep lstm_step(size_t batch, size_t size, bool packed, float cell_clip);

}  // namespace neonrpc
