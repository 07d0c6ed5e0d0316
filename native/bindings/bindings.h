// pybind11, and nothing else. Classes are local to the module, so that several back ends can be
// loaded side by side. server/neonrpc_server/_native.pyi declares all that is bound.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/casters.h"

namespace neonrpc::bindings {

void bind_steps(py::module_& module);
void bind_program(py::module_& module);

}  // namespace neonrpc::bindings
