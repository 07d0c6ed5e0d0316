#include "bindings/bindings.h"
#include "kernels/add_bias.h"
#include "kernels/softmax.h"

namespace neonrpc::bindings {
namespace {

using Step = std::tuple<std::string, size_t, std::vector<size_t>>;

Program make_program(size_t operands, const std::vector<Step>& steps) {
  std::vector<Instruction> instructions;
  for (const auto& [name, target, sources] : steps) {
    Instruction& instruction =
        instructions.emplace_back(Instruction{&find_function(name), target, {}});
    require(sources.size() == instruction.function->arity, "wrong number of operands");
    std::copy(sources.begin(), sources.end(), instruction.sources.begin());
  }
  return Program(operands, std::move(instructions));
}

Floats run_program(const Program& program, const Context& context,
                   const std::vector<Floats>& arrays) {
  require(arrays.size() == program.operands(), "wrong number of operands");
  std::vector<Operand> operands;
  operands.reserve(arrays.size());
  Shape shape;
  for (const Floats& array : arrays) {
    const Shape& own = operands.emplace_back(Operand{array.data(), shape_of(array)}).shape;
    if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
    for (size_t axis = 0; axis < own.size(); ++axis) {
      size_t& length = shape[shape.size() - own.size() + axis];
      if (length == 1) length = own[axis];
      require(own[axis] == length || own[axis] == 1, "the operands do not broadcast");
    }
  }
  Floats out = new_array(shape);
  without_gil([&, to = out.mutable_data()] { program.run(context, operands, shape, to); });
  return out;
}

Floats run_softmax(const Context& context, const Floats& x, size_t axis) {
  const Shape shape = shape_of(x);
  require(axis < shape.size(), "no such axis");
  size_t outer = 1, inner = 1;
  for (size_t i = 0; i < shape.size(); ++i) (i < axis ? outer : inner) *= i == axis ? 1 : shape[i];
  Floats out = new_array(shape);
  without_gil(
      [&, to = out.mutable_data()] { softmax(context, x.data(), outer, shape[axis], inner, to); });
  return out;
}

Floats run_add_bias(const Context& context, const Floats& x, const Floats& bias, size_t start,
                    size_t end) {
  Floats out = new_array(shape_of(x));
  if (x.size() == 0) return out;
  const size_t rows = extent(x, 0), width = x.size() / rows;
  require(start <= end && end <= width && end <= size_t(bias.size()),
          "the columns are out of range");
  without_gil([&, to = out.mutable_data()] {
    add_bias(context, x.data(), rows, width, bias.data(), start, end, to);
  });
  return out;
}

}  // namespace

void bind_elementwise(py::module_& module) {
  py::class_<Program>(module, "Program", py::module_local())
      .def(py::init(&make_program))
      .def("scratch_bytes_per_thread", &Program::scratch_bytes_per_thread)
      .def("run", run_program);
  module.def("softmax", run_softmax);
  module.def("add_bias", run_add_bias);
}

}  // namespace neonrpc::bindings
