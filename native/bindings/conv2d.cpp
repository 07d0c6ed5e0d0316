#include "kernels/conv2d.h"

#include "bindings/bindings.h"
#include "kernels/winograd.h"

namespace neonrpc::bindings {
namespace {

void require_tile(size_t tile) {
  require(tile == 2 || tile == 4 || tile == 6, "the tile must be 2, 4 or 6");
}

Floats winograd_weights(const Context& context, const Floats& weight, size_t tile, bool oihw,
                        size_t row_stride, size_t matrix_stride) {
  require_tile(tile);
  const size_t inputs = extent(weight, oihw ? 1 : 2), outputs = extent(weight, oihw ? 0 : 3);
  const float* from =
      oihw ? data_of(weight, {outputs, inputs, 3, 3}) : data_of(weight, {3, 3, inputs, outputs});
  require(
      weight.size() == 0 || (row_stride >= outputs &&
                             double(matrix_stride) >= double(inputs - 1) * row_stride + outputs),
      "the strides overlap");
  Floats out = new_array({(tile + 2) * (tile + 2), matrix_stride});
  without_gil([&, to = out.mutable_data()] {
    if (matrix_stride != inputs * outputs) std::fill_n(to, out.size(), 0.0f);
    transform_weights(context, {tile, inputs, outputs, oihw, row_stride, matrix_stride}, from, to);
  });
  return out;
}

ConvWeights conv_weights(const Floats& weight, const MaybeFloats& bias,
                         std::string_view activation) {
  require(weight.ndim() == 4 && weight.size() > 0, "the weight must be OIHW and not empty");
  return {weight.data(),         data_of(bias, {extent(weight, 0)}),
          extent(weight, 0),     extent(weight, 1),
          extent(weight, 2),     extent(weight, 3),
          Activation(activation)};
}

ConvShape conv_shape(const std::array<size_t, 9>& fields) {
  for (size_t field : fields) require(field < size_t(1) << 31, "a size is too large");
  const auto& [batch, height, width, out_height, out_width, top, left, stride_y, stride_x] = fields;
  require(out_height > 0 && out_width > 0 && stride_y > 0 && stride_x > 0, "a size is zero");
  return {batch, height, width, out_height, out_width, top, left, stride_y, stride_x};
}

template <class Conv>
py::class_<Conv> bind_conv(py::module_& module, const char* name) {
  return py::class_<Conv>(module, name, py::module_local())
      .def_static("scratch_bytes", &Conv::scratch_bytes)
      .def("run", [](const Conv& conv, const Context& context, const Floats& x,
                     const ConvShape& shape) {
        const float* from = data_of(x, {shape.batch, conv.inputs(), shape.height, shape.width});
        Floats out = new_array({shape.batch, conv.outputs(), shape.out_height, shape.out_width});
        without_gil([&, to = out.mutable_data()] { conv.run(context, shape, from, to); });
        return out;
      });
}

}  // namespace

void bind_conv2d(py::module_& module) {
  module.def("winograd_weights", winograd_weights);
  py::class_<ConvShape>(module, "ConvShape", py::module_local()).def(py::init(&conv_shape));
  bind_conv<DirectConv>(module, "DirectConv")
      .def(py::init([](const Floats& weight, const MaybeFloats& bias, std::string_view activation) {
        const ConvWeights weights = conv_weights(weight, bias, activation);
        const py::gil_scoped_release released;
        return std::make_unique<DirectConv>(weights);
      }));
  bind_conv<WinogradConv>(module, "WinogradConv")
      .def(py::init([](const Context& context, const Floats& weight, const MaybeFloats& bias,
                       std::string_view activation, size_t tile) {
        const ConvWeights weights = conv_weights(weight, bias, activation);
        require_tile(tile);
        require(weights.height == 3 && weights.width == 3, "the kernel must be 3x3");
        const py::gil_scoped_release released;
        return std::make_unique<WinogradConv>(context, weights, tile);
      }));
}

}  // namespace neonrpc::bindings
