// The steps that slide a window over images, and those that prepare their weights.
#include "graph/steps.h"

namespace neonrpc {
namespace {

enum Layouts { kChannelsLast = 1, kPlanes = 2 };

Extent image_extent(const Windows& windows, int layouts = kChannelsLast) {
  for (const Sweep& sweep : {windows.down, windows.across}) {
    require(sweep.out > 0 && sweep.taps > 0 && sweep.stride > 0 && sweep.dilation > 0,
            "a size is 0");
  }
  const ImageStrides& x = windows.x;
  require(windows.batch > 0 && windows.channels > 0, "the images are empty");
  require((layouts & kChannelsLast && x.channel == 1) || (layouts & kPlanes && x.pixel == 1),
          "the images have the wrong layout");
  return floats(span_of({windows.batch, windows.channels, windows.down.in, windows.across.in},
                        {x.image, x.channel, x.row, x.pixel}));
}

double work_of(const Convolution& conv) {
  const Windows& windows = conv.windows;
  require(conv.groups > 0 && windows.channels % conv.groups == 0 && conv.outputs > 0 &&
              conv.outputs % conv.groups == 0,
          "the groups do not divide the channels");
  return double(windows.pixels()) * conv.outputs *
         (windows.taps() * (windows.channels / conv.groups) + 8);
}

void require_depthwise(const Convolution& conv) {
  require(conv.outputs == conv.windows.channels, "a depthwise convolution keeps its channels");
}

void require_tile(size_t tile) { require(tile == 2 || tile == 4 || tile == 6, "no such tile"); }

template <class Conv>
SharedStep conv_step(const Conv& conv, Extent x, Extent weights, size_t bias, double work,
                     ScratchSize size) {
  const size_t results = conv.windows.pixels() * conv.outputs;
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    conv.run(context, {at[0], at[1], at[2], at[3], at[4]}, scratch);
  };
  return share({{x, weights, optional_floats(bias), optional_floats(results), floats(results)},
                work,
                size,
                run});
}

}  // namespace

SharedStep direct_conv_step(const Convolution& description, Precision precision) {
  const Extent x = image_extent(description.windows);
  const double work = work_of(description);
  const DirectConv conv{description, precision};
  return conv_step(conv, x, matrices(conv.weights(), conv.groups), conv.outputs, work,
                   conv.scratch_size());
}

SharedStep depthwise_conv_step(const Convolution& description) {
  const Extent x = image_extent(description.windows);
  const double work = work_of(description);
  require_depthwise(description);
  const DepthwiseConv conv{description};
  return conv_step(conv, x, floats(conv.windows.taps() * conv.outputs), conv.outputs, work,
                   conv.scratch_size());
}

SharedStep planar_conv_step(const Convolution& description) {
  const Extent x = image_extent(description.windows, kPlanes);
  const double work = work_of(description);
  for (const Sweep& sweep : {description.windows.down, description.windows.across}) {
    require(description.groups == 1 && sweep.stride <= 2 && sweep.taps * sweep.dilation <= 64,
            "no planar kernel");
  }
  const PlanarConv conv{{description}};
  return conv_step(conv, x, matrices(conv.weights()), conv.outputs, work, conv.scratch_size());
}

SharedStep planar_depthwise_conv_step(const Convolution& description) {
  const Extent x = image_extent(description.windows, kPlanes);
  const double work = work_of(description);
  require_depthwise(description);
  const Sweep &down = description.windows.down, &across = description.windows.across;
  require((down.taps == 3 || down.taps == 5) && down.taps == across.taps && down.stride <= 2 &&
              down.stride == across.stride && down.dilation * across.dilation == 1,
          "no planar kernel");
  const PlanarDepthwiseConv conv{description};
  return conv_step(conv, x, floats(conv.windows.taps() * conv.outputs), conv.outputs, work,
                   conv.scratch_size());
}

SharedStep winograd_conv_step(const Convolution& description, size_t tile, size_t threads) {
  const Extent x = image_extent(description.windows, kChannelsLast | kPlanes);
  const double work = work_of(description) / 2;
  require_tile(tile);
  const WinogradConv conv{description, tile};
  const size_t results = conv.windows.pixels() * conv.outputs;
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    conv.run(context, {at[0], at[1], at[2], at[3], at[5]}, at[4], scratch);
  };
  return share({{x, matrices(conv.direct_weights()), optional_floats(conv.weights().columns),
                 optional_floats(results), matrices(conv.weights(), (tile + 2) * (tile + 2)),
                 floats(results)},
                work,
                conv.scratch_size(threads),
                run});
}

SharedStep separable_conv_step(const Convolution& depthwise, const Convolution& pointwise,
                               Precision precision) {
  const Extent x = image_extent(depthwise.windows);
  const double work = work_of(depthwise) + work_of(pointwise);
  const Windows& middle = pointwise.windows;
  require_depthwise(depthwise);
  require(middle.pixels() == depthwise.windows.pixels() && middle.channels == depthwise.outputs &&
              middle.taps() == 1 && pointwise.groups == 1,
          "the convolutions do not fit together");
  const SeparableConv conv{{depthwise}, {pointwise, precision}};
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    conv.run(context, {at[0], at[1], at[2], nullptr, nullptr},
             {nullptr, at[3], at[4], at[5], at[6]}, scratch);
  };
  const size_t results = middle.pixels() * pointwise.outputs;
  return share({{x, floats(depthwise.windows.taps() * depthwise.outputs),
                 optional_floats(depthwise.outputs), matrices(conv.pointwise.weights()),
                 optional_floats(pointwise.outputs), optional_floats(results), floats(results)},
                work,
                conv.scratch_size(),
                run});
}

SharedStep winograd_weights_step(const WinogradWeights& shape) {
  require_tile(shape.tile);
  require(span_of({shape.inputs, shape.outputs}, {shape.row_stride, 1}) <= shape.matrix_stride,
          "the strides overlap");
  const size_t results = (shape.tile + 2) * (shape.tile + 2) * shape.matrix_stride;
  const auto run = [=](const Context& context, Operands at, Scratch) {
    // Unwritten memory would leave the board in the reply.
    if (shape.matrix_stride != shape.inputs * shape.outputs) std::fill_n(at[1], results, 0.0f);
    transform_weights(context, shape, at[0], at[1]);
  };
  return share(
      {{floats(9 * shape.inputs * shape.outputs), floats(results)}, 8.0 * results, {}, run});
}

SharedStep winograd_pack_step(size_t tile, size_t inputs, size_t outputs) {
  require_tile(tile);
  const size_t results = (tile + 2) * (tile + 2) * Matrix{nullptr, inputs, outputs}.floats();
  const auto run = [=](const Context& context, Operands at, Scratch) {
    transform_packed_weights(context, tile, inputs, outputs, at[0], at[1]);
  };
  return share({{floats(Matrix{nullptr, 9 * inputs, outputs}.floats()), floats(results)},
                8.0 * results,
                {},
                run});
}

SharedStep pool_step(const Pooling& pooling) {
  const Extent x = image_extent(pooling.windows);
  const size_t results = pooling.windows.pixels() * pooling.windows.channels;
  const auto run = [=](const Context& context, Operands at, Scratch) {
    pooling.run(context, at[0], at[1]);
  };
  return share({{x, floats(results)}, 4.0 * results * pooling.windows.taps(), {}, run});
}

}  // namespace neonrpc
