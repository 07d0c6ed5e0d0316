// What the bindings share. They check only what memory safety needs; the operators in Python are
// what explain a mistake to the user.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "kernels/program.h"
#include "runtime/buffer.h"
#include "runtime/context.h"

// pybind11's own caster makes an empty array for each argument and then asks NumPy for a
// conversion, even when none is needed. That shows in calls of a few microseconds.
template <class Element>
struct pybind11::detail::pyobject_caster<pybind11::array_t<Element, pybind11::array::c_style>> {
  using Array = array_t<Element, array::c_style>;
  PYBIND11_TYPE_CASTER(Array, const_name("numpy.ndarray"));

  pyobject_caster() : value(reinterpret_borrow<Array>(handle())) {}

  bool load(handle source, bool convert) {
    if (Array::check_(source)) {
      value = reinterpret_borrow<Array>(source);
    } else if (convert) {
      value = Array::ensure(source);
    }
    return bool(value);
  }

  static handle cast(handle source, return_value_policy, handle) { return source.inc_ref(); }
};

namespace neonrpc::bindings {

namespace py = pybind11;

template <class Element>
using Array = py::array_t<Element, py::array::c_style>;
using Floats = Array<float>;
using MaybeFloats = std::optional<Floats>;

void bind_elementwise(py::module_& module);
void bind_dense(py::module_& module);
void bind_recurrent(py::module_& module);
void bind_interpolate(py::module_& module);
void bind_conv2d(py::module_& module);
void bind_rearrange(py::module_& module);

inline void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(what);
}

inline Shape shape_of(const py::array& array) {
  return Shape(array.shape(), array.shape() + array.ndim());
}

inline size_t extent(const py::array& array, int axis) { return size_t(array.shape(axis)); }

inline const float* data_of(const Floats& array, std::initializer_list<size_t> shape) {
  const auto same = [](size_t wanted, py::ssize_t actual) { return wanted == size_t(actual); };
  require(std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(), same),
          "an array has the wrong shape");
  return array.data();
}

inline const float* data_of(const MaybeFloats& array, std::initializer_list<size_t> shape) {
  return array ? data_of(*array, shape) : nullptr;
}

// Large results start on a cache line, so that no vector store is split across two.
template <class Element = float>
Array<Element> new_array(const Shape& shape) {
  double bytes = sizeof(Element);
  for (size_t length : shape) bytes *= double(std::max<size_t>(length, 1));
  require(bytes < 0x1p62, "the result's shape is too large");
  if (bytes < 32 << 10 || std::count(shape.begin(), shape.end(), 0) > 0)
    return Array<Element>(shape);
  Array<uint8_t> storage(py::ssize_t(bytes) + kCacheLine);
  const size_t start = round_up(reinterpret_cast<size_t>(storage.mutable_data()), kCacheLine);
  return Array<Element>(shape, reinterpret_cast<Element*>(start), storage);
}

template <class Work>
void without_gil(Work work) {
  const py::gil_scoped_release released;
  work();
}

// The enumerator whose place in `names` is that of `name`.
template <class Enum>
Enum named(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "unknown option");
  return Enum(found - names.begin());
}

}  // namespace neonrpc::bindings
