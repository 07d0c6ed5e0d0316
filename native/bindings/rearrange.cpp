#include "kernels/rearrange.h"

#include "bindings/bindings.h"

namespace neonrpc::bindings {
namespace {

template <class Element>
py::array copy_view_of(const Context& context, const py::array& view) {
  std::vector<StridedAxis> axes;
  for (int axis = 0; axis < view.ndim(); ++axis) {
    const py::ssize_t stride = view.strides(axis);
    require(
        view.size() == 0 || view.shape(axis) == 1 || (stride > 0 && stride % sizeof(Element) == 0),
        "the view's strides must be whole, positive numbers of elements");
    axes.push_back({extent(view, axis), stride / sizeof(Element)});
  }
  Array<Element> out = new_array<Element>(shape_of(view));
  without_gil([&, to = out.mutable_data()] {
    copy_view(context, static_cast<const Element*>(view.data()), axes, to);
  });
  return std::move(out);
}

}  // namespace

void bind_rearrange(py::module_& module) {
  module.def("copy_view", [](const Context& context, const py::array& view) {
    if (py::isinstance<py::array_t<float>>(view)) return copy_view_of<float>(context, view);
    require(py::isinstance<py::array_t<uint8_t>>(view), "the view must be float32 or uint8");
    return copy_view_of<uint8_t>(context, view);
  });
  module.def("to_floats", [](const Array<uint8_t>& x) {
    Floats out = new_array(shape_of(x));
    without_gil([&, to = out.mutable_data()] { to_floats(x.data(), x.size(), to); });
    return out;
  });
}

}  // namespace neonrpc::bindings
