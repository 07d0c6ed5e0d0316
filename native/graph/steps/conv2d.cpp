// The steps that slide a window over images, and those that prepare their weights.
#include "graph/steps.h"
#include "graph/steps/windows.h"

namespace neonrpc {
namespace {

double work_of(const Convolution& conv) {
  const Windows& windows = conv.windows;
  require_groups(windows, conv.outputs, conv.groups);
  require(conv.type == Type::kFloat32 || (!conv.planar && conv.activation.takes_halves()),
          "the convolution needs float32");
  return double(windows.pixels()) * conv.outputs *
         (windows.taps() * (windows.channels / conv.groups) + 8);
}

Extent results_of(const Convolution& conv) {
  return elements(conv.type, conv.windows.pixels() * conv.outputs);
}
Extent bias_of(const Convolution& conv) { return optional_elements(conv.type, conv.outputs); }

Extent depthwise_weights(const Convolution& conv) {
  require(conv.outputs == conv.windows.channels, "a depthwise convolution keeps its channels");
  return elements(conv.type, conv.windows.taps() * conv.outputs);
}

Extent direct_weights(const DirectConv& conv) {
  require(conv.type == Type::kFloat32 || conv.precision == Precision::kFloat16, "wrong weights");
  return matrices(conv.weights(), conv.groups);
}

void require_tile(size_t tile) { require(tile == 2 || tile == 4 || tile == 6, "no such tile"); }

Extent transformed_weights(const WinogradKind& kind, size_t inputs, size_t outputs) {
  require_tile(kind.tile);
  require(kind.stride == 1 || kind.stride == 2, "no such stride");
  require(kind.tile < 6 || (kind.stride == 1 && kind.type == Type::kFloat32), "no such tile");
  return matrices(kind.matrix(inputs, outputs), kind.matrices());
}

ConvOperands operands_at(Operands at, size_t out) {
  return {at.addresses[0], at.addresses[1], at.addresses[2], at.addresses[3], at.addresses[out]};
}

template <class Conv>
SharedStep conv_step(const Conv& conv, Extent x, Extent weights, double work) {
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    conv.run(context, operands_at(at, 4), scratch);
  };
  return share(conv.type,
               {{x, weights, bias_of(conv), optional(results_of(conv)), results_of(conv)},
                work,
                conv.scratch_size(),
                run});
}

}  // namespace

SharedStep direct_conv_step(const Convolution& description, Precision precision) {
  const Extent x = image_extent(description.windows, description.type);
  const double work = work_of(description);
  const DirectConv conv{description, precision};
  return conv_step(conv, x, direct_weights(conv), work);
}

SharedStep depthwise_conv_step(const Convolution& description) {
  const Extent x = image_extent(description.windows, description.type);
  const double work = work_of(description);
  return conv_step(DepthwiseConv{description}, x, depthwise_weights(description), work);
}

SharedStep planar_conv_step(const Convolution& description) {
  const Extent x = image_extent(description.windows, Type::kFloat32, kPlanes);
  const double work = work_of(description);
  for (const Sweep& sweep : {description.windows.down, description.windows.across}) {
    require(description.groups == 1 && sweep.stride <= 2 && sweep.taps * sweep.dilation <= 64,
            "no planar kernel");
  }
  const PlanarConv conv{{description}};
  return conv_step(conv, x, direct_weights(conv), work);
}

SharedStep planar_depthwise_conv_step(const Convolution& description) {
  const Extent x = image_extent(description.windows, Type::kFloat32, kPlanes);
  const double work = work_of(description);
  require(description.planar, "no planar kernel");
  const Sweep &down = description.windows.down, &across = description.windows.across;
  require((down.taps == 3 || down.taps == 5) && down.taps == across.taps && down.stride <= 2 &&
              down.stride == across.stride && down.dilation * across.dilation == 1,
          "no planar kernel");
  return conv_step(PlanarDepthwiseConv{description}, x, depthwise_weights(description), work);
}

SharedStep winograd_conv_step(const Convolution& description, size_t tile, size_t above,
                              size_t before, size_t threads) {
  const Windows& windows = description.windows;
  const Extent x = image_extent(windows, description.type);
  const double work = work_of(description) / 2;
  for (const Sweep& sweep : {windows.down, windows.across}) {
    require(sweep.taps == 3 && sweep.dilation == 1 && sweep.stride == windows.down.stride &&
                description.groups == 1 && !description.planar,
            "no such Winograd");
  }
  require(above <= 1 && before <= 1, "the tiles overhang too far");
  const WinogradConv conv{{description, Precision(description.type)}, tile, above, before};
  const Extent transformed = transformed_weights(conv.kind(), windows.channels, conv.outputs);
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    conv.run(context, operands_at(at, 5), at.addresses[4], scratch);
  };
  return share(conv.type, {{x, direct_weights(conv), bias_of(conv), optional(results_of(conv)),
                            transformed, results_of(conv)},
                           work,
                           conv.scratch_size(threads),
                           run});
}

SharedStep separable_conv_step(const Convolution& depthwise, const Convolution& pointwise,
                               Precision precision) {
  const Extent x = image_extent(depthwise.windows, depthwise.type);
  const double work = work_of(depthwise) + work_of(pointwise);
  const Windows& middle = pointwise.windows;
  require(middle.pixels() == depthwise.windows.pixels() && middle.channels == depthwise.outputs &&
              middle.taps() == 1 && pointwise.groups == 1 && pointwise.type == depthwise.type,
          "the convolutions do not fit together");
  const SeparableConv conv{{depthwise}, {pointwise, precision}};
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    conv.run(context, {at[0], at[1], at[2], nullptr, nullptr},
             {nullptr, at[3], at[4], at[5], at[6]}, scratch);
  };
  return share(pointwise.type, {{x, depthwise_weights(depthwise), bias_of(depthwise),
                                 direct_weights(conv.pointwise), bias_of(pointwise),
                                 optional(results_of(pointwise)), results_of(pointwise)},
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

SharedStep winograd_pack_step(const WinogradKind& kind, size_t inputs, size_t outputs) {
  require(kind.type == Type::kFloat32 || computes_in_halves(), "no arithmetic of this type");
  const Extent results = transformed_weights(kind, inputs, outputs);
  const auto run = [=](const Context& context, Operands at, Scratch) {
    kind.transform(context, inputs, outputs, at.addresses[0], at.addresses[1]);
  };
  return share(
      {{matrices(kind.matrix(9 * inputs, outputs)), results}, 2.0 * results.bytes, {}, run});
}

SharedStep pool_step(const Pooling& pooling) {
  const Windows& windows = pooling.windows;
  const size_t results = windows.pixels() * windows.channels;
  const bool is_coded = pooling.type == Type::kInt8 && pooling.averages;
  require(!is_coded || windows.taps() <= Pooling::kMostAveragedLevels, "the window is too large");
  require(pooling.type != Type::kFloat16 || !pooling.averages, "an average needs float32");
  const Extent scale = optional(floats(1), !is_coded),
               zero = optional(elements(Type::kInt8, 1), !is_coded);
  const auto run = [=](const Context& context, Operands at, Scratch) {
    const auto coding = [&](size_t i) { return is_coded ? coding_at(at, i) : Coding{}; };
    pooling.run(context, at.addresses[0], coding(1), coding(3), at.addresses[5]);
  };
  Step step{{image_extent(windows, pooling.type), scale, zero, scale, zero,
             elements(pooling.type, results)},
            4.0 * results * windows.taps(),
            {},
            run};
  return pooling.type == Type::kInt8 ? share(step) : share(pooling.type, step);
}

}  // namespace neonrpc
