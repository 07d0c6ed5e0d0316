#include "kernels/interpolate.h"

#include <cmath>
#include <variant>

#include "bindings/bindings.h"

namespace neonrpc::bindings {
namespace {

using Pair = std::array<size_t, 2>;

constexpr size_t kKeptTableBytes = 256 << 10;

// A camera's frames all have one size, so small tables are kept from one run to the next.
class PreparedResize {
 public:
  explicit PreparedResize(const Resize& resize) : resize_(resize) {}

  double scratch_bytes(size_t threads) const { return resize_.scratch_bytes(threads); }

  template <class Pixel>
  Array<Pixel> run(const Context& context, const Array<Pixel>& x, const Shape& shape) {
    const double lines = double(resize_.planes) * double(resize_.channels);
    Array<Pixel> out = new_array<Pixel>(shape);
    require(double(x.size()) == lines * resize_.vertical.in * resize_.horizontal.in &&
                double(out.size()) == lines * resize_.vertical.out * resize_.horizontal.out,
            "the arrays do not match the resize");
    if (out.size() == 0) return out;
    const Kept<Pixel>* kept = std::get_if<Kept<Pixel>>(&kept_);
    Kept<Pixel> resizer = kept ? *kept : nullptr;
    without_gil([&, to = out.mutable_data()] {
      if (!resizer) resizer = Resizer<Pixel>::make(context, resize_);
      resizer->run(context, x.data(), to);
    });
    if (!kept && resize_.table_bytes() <= kKeptTableBytes) kept_ = resizer;
    return out;
  }

 private:
  template <class Pixel>
  using Kept = std::shared_ptr<const Resizer<Pixel>>;

  Resize resize_;
  std::variant<std::monostate, Kept<float>, Kept<uint8_t>> kept_;  // guarded by the GIL
};

std::unique_ptr<PreparedResize> make_resize(const std::array<size_t, 4>& shape, const Pair& size,
                                            const std::array<double, 2>& scale,
                                            std::string_view mode, std::string_view coordinates,
                                            std::string_view rounding, std::string_view like,
                                            bool antialias, bool exclude_outside,
                                            double cubic_coefficient) {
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
  return std::make_unique<PreparedResize>(resize);
}

}  // namespace

void bind_interpolate(py::module_& module) {
  module.attr("KEPT_TABLE_BYTES") = kKeptTableBytes;
  py::class_<PreparedResize>(module, "Resize", py::module_local())
      .def(py::init(&make_resize))
      .def("scratch_bytes", &PreparedResize::scratch_bytes)
      .def("run", &PreparedResize::run<float>, py::arg(), py::arg().noconvert(), py::arg())
      .def("run", &PreparedResize::run<uint8_t>, py::arg(), py::arg().noconvert(), py::arg());
}

}  // namespace neonrpc::bindings
