#include "kernels/interpolate.h"

#include <cmath>

#include "bindings/bindings.h"

namespace neonrpc::bindings {
namespace {

using Pair = std::array<size_t, 2>;

Resize make_resize(const std::array<size_t, 4>& shape, const Pair& size,
                   const std::array<double, 2>& scale, std::string_view mode,
                   std::string_view coordinates, std::string_view rounding, std::string_view like,
                   bool antialias, bool exclude_outside, double cubic_coefficient) {
  const auto& [planes, height, width, channels] = shape;
  const Resize resize{
      planes,
      channels,
      {height, size[0], scale[0]},
      {width, size[1], scale[1]},
      {named<Filter>(mode, {"nearest", "bilinear", "bicubic"}),
       named<Coordinates>(coordinates, {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                        "align_corners", "asymmetric"}),
       named<Rounding>(rounding, {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"}),
       named<Library>(like, {"", "torch", "opencv", "pillow", "onnx", "tensorflow", "paddle"}),
       antialias, exclude_outside, cubic_coefficient}};
  require(std::abs(cubic_coefficient) <= 16, "the cubic coefficient is out of range");
  for (const Axis& axis : {resize.vertical, resize.horizontal}) {
    require(axis.in > 0 && axis.out > 0, "an axis is empty");
    require(axis.scale == 0 || std::abs(axis.in * axis.scale - axis.out) <= 2,
            "the scale does not match the size");
    require(axis.scale == 0 || axis.in * axis.scale >= 0.25, "the scale is too small");
  }
  const double longest_row = double(std::max(width, size[1])) * double(channels);
  require(longest_row < 0x1p31 && std::max(height, size[0]) < size_t(1) << 31,
          "an axis is too long");
  return resize;
}

template <class Pixel>
Array<Pixel> run_resize(const Resize& resize, const Context& context, const Array<Pixel>& x,
                        const Shape& shape) {
  const double lines = double(resize.planes) * double(resize.channels);
  Array<Pixel> out = new_array<Pixel>(shape);
  require(double(x.size()) == lines * resize.vertical.in * resize.horizontal.in &&
              double(out.size()) == lines * resize.vertical.out * resize.horizontal.out,
          "the arrays do not match the resize");
  if (out.size() > 0)
    without_gil([&, to = out.mutable_data()] { interpolate(context, resize, x.data(), to); });
  return out;
}

}  // namespace

void bind_interpolate(py::module_& module) {
  py::class_<Resize>(module, "Resize", py::module_local())
      .def(py::init(&make_resize))
      .def("scratch_bytes", interpolate_scratch_bytes)
      .def("run", run_resize<float>)
      .def("run", run_resize<uint8_t>);
}

}  // namespace neonrpc::bindings
