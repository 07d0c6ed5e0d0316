// Every kind of step, with its operands in order. Those in brackets are optional, and they are
// float32 unless it says otherwise. Sizes and strides count elements, and no output is empty.
#pragma once

#include "graph/step.h"
#include "kernels/conv2d.h"
#include "kernels/formula.h"
#include "kernels/interpolate.h"
#include "kernels/pool.h"
#include "kernels/recurrent.h"
#include "kernels/reduce.h"
#include "kernels/winograd.h"

namespace neonrpc {

// each source, out. The sources are laid out alike, and each goes to its own offset.
SharedStep copy_step(Type type, const Shape& shape, const Shape& from, const Shape& to,
                     const Shape& offsets);
// uint8 x, out
SharedStep widen_step(size_t count);
// x, int32 indices, out
SharedStep take_step(size_t outer, size_t length, size_t inner, size_t count);

// each operand, out
SharedStep formula_step(const Shape& shape, const std::vector<Shape>& strides,
                        std::vector<Instruction> instructions);
// x, bias, out
SharedStep add_bias_step(size_t rows, size_t width, size_t start, size_t end);
// x, out
SharedStep softmax_step(size_t outer, size_t length, size_t inner);
SharedStep reduce_step(Reduction kind, size_t outer, size_t length, size_t inner);

// matrices, packed. The shape is [matrices, depth, columns]. A weight that the precision cannot
// hold throws BeyondRange.
SharedStep pack_step(const Shape& shape, const Shape& strides, Precision precision);
// x, weights, [bias], [residual], out. x is [matrices, rows, depth], and each has its own weights.
SharedStep product_step(const Shape& shape, const Shape& strides, size_t columns, bool packed,
                        Precision precision, Activation activation);

// x, weights, [bias], [residual], out
SharedStep direct_conv_step(const Convolution& conv, Precision precision);
SharedStep depthwise_conv_step(const Convolution& conv);
SharedStep planar_conv_step(const Convolution& conv);
SharedStep planar_depthwise_conv_step(const Convolution& conv);
// x, weights, [bias], [residual], the transformed weights, out
SharedStep winograd_conv_step(const Convolution& conv, size_t tile, size_t threads);
// x, the first's weights, [its bias], the second's weights, [its bias], [residual], out
SharedStep separable_conv_step(const Convolution& depthwise, const Convolution& pointwise,
                               Precision precision);
// weights, out
SharedStep winograd_weights_step(const WinogradWeights& shape);
SharedStep winograd_pack_step(size_t tile, size_t inputs, size_t outputs);

// x, out
SharedStep pool_step(const Pooling& pooling);
SharedStep resize_step(const Resize& resize, Type type);

// The fields of CellOperands.
SharedStep cell_step(const Cell& cell, size_t x_stride, size_t y_stride);
// gates, [hidden], gate weight, state weight, [bias], next, activated gates, reset * hidden
SharedStep gru_step(size_t batch, size_t size, bool packed, bool origin_mode,
                    Activation gate_activation, Activation activation);
// gates, [hidden], [cell], weight, [bias], [peepholes], next hidden, next cell
SharedStep lstm_step(size_t batch, size_t size, bool packed, float cell_clip);

}  // namespace neonrpc
