// The entry point of one instruction set's module. The bindings behind it are the same in all of
// them, so pybind11 is compiled once.
#include <Python.h>

PyMODINIT_FUNC PyInit_bindings();
PyMODINIT_FUNC NEONRPC_ENTRY_POINT() { return PyInit_bindings(); }

namespace neonrpc::bindings {
const char* backend() { return NEONRPC_BACKEND; }
}  // namespace neonrpc::bindings
