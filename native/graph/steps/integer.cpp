// The steps of quantised graphs.
#include "graph/steps.h"
#include "graph/steps/windows.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

Extent levels(size_t count) { return elements(Type::kInt8, count); }

// piece(operands, first, count) does some of the elements.
template <class Piece>
SharedStep elementwise_step(size_t count, std::vector<Extent> extents, Piece piece) {
  constexpr size_t kBlock = 1024;
  const double work = 4.0 * count;
  const auto run = [=](const Context& context, Operands at, Scratch) {
    parallel_ranges(context, threads_for(context, work), divide_up(count, kBlock), 256,
                    [&](size_t begin, size_t end) {
                      piece(at, begin * kBlock, std::min(end * kBlock, count) - begin * kBlock);
                    });
  };
  return share({std::move(extents), work, {}, run});
}

template <class Conv>
SharedStep convolve_levels(const Conv& conv, const IntegerPacking& packing) {
  const size_t results = conv.windows.pixels() * conv.outputs;
  const bool is_float = conv.result == Type::kFloat32, is_rounded = conv.result == Type::kInt8;
  require(is_float || is_rounded || conv.result == Type::kInt32, "no such result");
  require(is_float || conv.activation.is_identity(), "only floats have an activation");
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    conv.run(
        context,
        {at.as<int8_t>(0), at.as<int8_t>(1), at[2], is_float ? at[3] : nullptr, *at.as<int8_t>(4),
         at[5], at.as<Limits>(6), is_rounded ? at.as<int8_t>(7) : nullptr, at.addresses[8]},
        scratch);
  };
  return share({{image_extent(conv.windows, Type::kInt8), levels(packing.bytes()),
                 optional_floats(conv.outputs), optional_floats(results), levels(1),
                 optional(floats(conv.outputs), !is_float && !is_rounded),
                 optional(levels(sizeof(Limits)), !is_rounded), optional(levels(256)),
                 elements(conv.result, results)},
                results * (conv.depth() + 16) / 2.0,
                conv.scratch_size(),
                run});
}

}  // namespace

SharedStep integer_pack_step(const IntegerPacking& packing) {
  require(packing.groups > 0 && packing.outputs % packing.groups == 0, "wrong groups");
  const size_t count = packing.outputs * packing.depth;
  const auto run = [=](const Context& context, Operands at, Scratch) {
    packing.run(context, at.as<int8_t>(0), at.as<int8_t>(1), at.as<int8_t>(2));
  };
  return share(
      {{levels(count), levels(packing.outputs), levels(packing.bytes())}, 8.0 * count, {}, run});
}

SharedStep integer_conv_step(const IntegerConv& conv, bool is_depthwise) {
  require_groups(conv.windows, conv.outputs, conv.groups);
  const IntegerPacking packing{conv.outputs, conv.depth(), conv.groups, is_depthwise};
  if (!is_depthwise) return convolve_levels(conv, packing);
  require(conv.outputs == conv.windows.channels && conv.groups == conv.outputs &&
              conv.depth() <= IntegerDepthwiseConv::kMostTaps,
          "no depthwise kernel");
  return convolve_levels(IntegerDepthwiseConv{conv}, packing);
}

SharedStep quantise_step(size_t count) {
  return elementwise_step(count, {floats(count), floats(1), levels(1), levels(count)},
                          [](Operands at, size_t first, size_t length) {
                            quantise(at[0] + first, length, coding_at(at, 1),
                                     at.as<int8_t>(3) + first);
                          });
}

SharedStep dequantise_step(size_t count) {
  return elementwise_step(count, {levels(count), floats(1), levels(1), floats(count)},
                          [](Operands at, size_t first, size_t length) {
                            dequantise(at.as<int8_t>(0) + first, length, coding_at(at, 1),
                                       at[3] + first);
                          });
}

SharedStep integer_add_step(size_t count) {
  return elementwise_step(count,
                          {levels(count), floats(1), levels(1), levels(count), floats(1), levels(1),
                           floats(1), levels(sizeof(Limits)), levels(count)},
                          [](Operands at, size_t first, size_t length) {
                            add_levels(at.as<int8_t>(0) + first, coding_at(at, 1),
                                       at.as<int8_t>(3) + first, coding_at(at, 4), length, *at[6],
                                       *at.as<Limits>(7), at.as<int8_t>(8) + first);
                          });
}

SharedStep table_step(size_t count) {
  return elementwise_step(count, {levels(count), levels(256), levels(count)},
                          [](Operands at, size_t first, size_t length) {
                            look_up_levels(at.as<int8_t>(1), at.as<int8_t>(0) + first, length,
                                           at.as<int8_t>(2) + first);
                          });
}

SharedStep flip_step(Type from, Type to, size_t count) {
  require(size_of(from) == 1 && size_of(to) == 1, "only bytes can be flipped");
  return elementwise_step(count, {elements(from, count), elements(to, count)},
                          [](Operands at, size_t first, size_t length) {
                            flip_levels(at.as<int8_t>(0) + first, length, at.as<int8_t>(1) + first);
                          });
}

}  // namespace neonrpc
