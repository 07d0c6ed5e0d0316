#include "bindings/bindings.h"
#include "kernels/gemm.h"

namespace neonrpc::bindings {
namespace {

template <class Weights>
Floats project(const Context& context, const Floats& x, const Weights& weights, size_t depth,
               size_t columns, const float* bias, Activation activation, bool backwards) {
  Shape shape = shape_of(x);
  require(!shape.empty() && shape.back() == depth, "x does not match the weight");
  shape.back() = columns;
  Floats out = new_array(shape);
  if (out.size() == 0) return out;
  const Product product{out.size() / columns,          {x.data(), depth}, {bias, 0},
                        {out.mutable_data(), columns}, activation,        backwards};
  without_gil([&] { multiply(context, product, weights); });
  return out;
}

Floats dense(const Context& context, const Floats& x, const Floats& weight, const MaybeFloats& bias,
             std::string_view activation) {
  const size_t depth = extent(weight, 0), columns = extent(weight, 1);
  const Matrix matrix{data_of(weight, {depth, columns}), depth, columns};
  return project(context, x, matrix, depth, columns, data_of(bias, {columns}),
                 Activation(activation), false);
}

class PackedDense {
 public:
  PackedDense(const Floats& weight, const MaybeFloats& bias, std::string_view activation)
      : activation_(activation) {
    const size_t depth = extent(weight, 0), columns = extent(weight, 1);
    const Matrix matrix{data_of(weight, {depth, columns}), depth, columns};
    if (const float* values = data_of(bias, {columns})) bias_.assign(values, values + columns);
    without_gil([&] { weights_ = PackedMatrix(matrix); });
  }

  Floats run(const Context& context, const Floats& x) {
    backwards_ = !backwards_;
    return project(context, x, weights_, weights_.depth(), weights_.columns(),
                   bias_.empty() ? nullptr : bias_.data(), activation_, backwards_);
  }

 private:
  PackedMatrix weights_;
  std::vector<float> bias_;
  Activation activation_;
  bool backwards_ = false;  // guarded by the GIL
};

}  // namespace

void bind_dense(py::module_& module) {
  module.def("dense", dense);
  py::class_<PackedDense>(module, "Dense", py::module_local())
      .def(py::init<const Floats&, const MaybeFloats&, std::string_view>())
      .def("run", &PackedDense::run);
}

}  // namespace neonrpc::bindings
