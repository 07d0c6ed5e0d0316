#include "bindings/bindings.h"
#include "graph/step.h"
#include "kernels/finite.h"
#include "kernels/peak.h"

namespace neonrpc::bindings {
namespace {

// Whether this processor runs the module of that instruction set.
bool cpu_runs([[maybe_unused]] std::string_view isa) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (isa == "avx2") return avx2;
  if (isa == "avx512")
    return avx2 && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
#endif
  return true;
}

void bind_runtime(py::module_& module) {
  module.def("cpu_runs", cpu_runs);
  module.def("has_dot_product", has_dot_product);
  module.def("has_half_arithmetic", computes_in_halves);

  module.def("set_processor", [](size_t first_cache, size_t second_cache, double waking_work) {
    processor = {first_cache, second_cache, waking_work};
  });

  py::register_local_exception<Cancelled>(module, "Cancelled");
  static const py::handle beyond_range =
      py::exception<BeyondRange>(module, "BeyondRange").release();
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const BeyondRange& fault) {
      PyErr_SetObject(beyond_range.ptr(), py::make_tuple(fault.step, fault.what()).ptr());
    }
  });
  py::class_<Context>(module, "Context", py::module_local())
      .def(py::init<size_t>())
      .def(py::init<size_t, double>())
      .def(py::init<const Context&, size_t>(), py::keep_alive<1, 2>())
      .def("cancel", &Context::cancel)
      .def("stop_if_cancelled", &Context::stop_if_cancelled);

  // Of the dense arrays that a program gave. Those that are not of floats are passed over.
  module.def("all_finite", [](const py::tuple& arrays) {
    for (const py::handle item : arrays) {
      require(py::isinstance<py::array>(item), "a result is not an array");
      const auto array = py::reinterpret_borrow<py::array>(item);
      require(array.flags() & py::array::c_style, "a result is not dense");
      if (array.dtype().kind() != 'f') continue;
      const bool is_finite =
          array.itemsize() == sizeof(float)
              ? all_finite(static_cast<const float*>(array.data()), array.size())
              : all_finite(static_cast<const uint16_t*>(array.data()), array.size());
      if (!is_finite) return false;
    }
    return true;
  });

  module.def("magnitudes", [](const py::array_t<float, py::array::c_style>& values) {
    std::optional<py::gil_scoped_release> released;
    if (values.size() > 1 << 16) released.emplace();
    const auto [smallest, largest, has_zero] = magnitudes(values.data(), values.size());
    return std::tuple(smallest, largest, has_zero);
  });

  module.def("spin_fma", spin_fma, py::call_guard<py::gil_scoped_release>());
  module.def("stream_read",
             [](const Context& context, const py::array_t<float, py::array::c_style>& values,
                size_t passes) {
               const py::gil_scoped_release released;
               return stream_read(context, values.data(), values.size(), passes);
             });
}

}  // namespace

const char* backend();

PYBIND11_MODULE(bindings, module) {
  module.attr("BACKEND") = backend();
  bind_runtime(module);
  bind_steps(module);
  bind_program(module);
}

}  // namespace neonrpc::bindings
