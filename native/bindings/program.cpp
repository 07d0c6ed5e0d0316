#include "bindings/bindings.h"
#include "graph/execute.h"

namespace neonrpc::bindings {
namespace {

// Below this, handing the GIL to another thread would cost more than the work.
constexpr double kBriefWork = 1 << 16;

struct Result {
  py::dtype dtype;
  std::vector<Py_intptr_t> shape;
};

// py::array's constructors copy the shape and work out strides, which shows in a small call.
py::object numpy_array(const py::dtype& dtype, size_t rank, const Py_intptr_t* shape, void* data) {
  const auto& numpy = py::detail::npy_api::get();
  PyObject* array = numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, dtype.inc_ref().ptr(), int(rank), shape, nullptr, data,
      data ? py::detail::npy_api::NPY_ARRAY_WRITEABLE_ : 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(array);
}

char* data_of(py::handle array) { return py::detail::array_proxy(array.ptr())->data; }

// Large results start on a cache line, so that no vector store is split across two.
py::object new_array(const Result& result, size_t bytes) {
  const size_t rank = result.shape.size();
  if (bytes < 16 << 10) return numpy_array(result.dtype, rank, result.shape.data(), nullptr);
  const Py_intptr_t count = Py_intptr_t((bytes + kCacheLine) / result.dtype.itemsize());
  py::object storage = numpy_array(result.dtype, 1, &count, nullptr);
  char* start = data_of(storage) + -reinterpret_cast<size_t>(data_of(storage)) % kCacheLine;
  py::object array = numpy_array(result.dtype, rank, result.shape.data(), start);
  py::detail::npy_api::get().PyArray_SetBaseObject_(array.ptr(), storage.release().ptr());
  return array;
}

// A program between NumPy arrays: it takes its first operands, holds those in the middle, and makes
// its last.
class Callable {
 public:
  Callable(std::shared_ptr<const Program> program, py::tuple held,
           const std::vector<std::pair<py::dtype, Shape>>& results)
      : program_(std::move(program)),
        held_(std::move(held)),
        inputs_(program_->operand_bytes().size() - results.size()) {
    for (const auto& [dtype, shape] : results) {
      require(count_of(shape) * dtype.itemsize() ==
                  program_->operand_bytes().at(inputs_ + results_.size()),
              "a result has the wrong size");
      results_.push_back({dtype, {shape.begin(), shape.end()}});
    }
  }

  py::tuple run(const Context& context, const py::tuple& inputs) const {
    return with_operands(inputs, [&](Operands operands) { execute(context, *program_, operands); });
  }

  std::vector<double> time(const Context& context, const py::tuple& inputs,
                           const Shape& ends) const {
    std::vector<double> seconds;
    with_operands(inputs, [&](Operands operands) {
      seconds = execute_timed(context, *program_, operands, ends);
    });
    return seconds;
  }

 private:
  template <class Work>
  py::tuple with_operands(const py::tuple& inputs, Work work) const {
    const Shape& bytes = program_->operand_bytes();
    const size_t given = inputs.size();
    require(given + held_.size() == inputs_, "wrong number of inputs");
    void* few[16];
    std::vector<void*> many(bytes.size() > std::size(few) ? bytes.size() : 0);
    void** addresses = many.empty() ? few : many.data();
    for (size_t i = 0; i < inputs_; ++i) {
      const py::handle item = i < given ? PyTuple_GET_ITEM(inputs.ptr(), py::ssize_t(i))
                                        : PyTuple_GET_ITEM(held_.ptr(), py::ssize_t(i - given));
      require(py::isinstance<py::array>(item), "an input is not an array");
      const auto array = py::reinterpret_borrow<py::array>(item);
      require(array.flags() & py::array::c_style && size_t(array.nbytes()) == bytes[i],
              "an input has the wrong size or layout");
      addresses[i] = const_cast<void*>(array.data());
    }
    py::tuple outputs(results_.size());
    for (size_t i = 0; i < results_.size(); ++i) {
      py::object array = new_array(results_[i], bytes[inputs_ + i]);
      addresses[inputs_ + i] = data_of(array);
      PyTuple_SET_ITEM(outputs.ptr(), py::ssize_t(i), array.release().ptr());
    }
    std::optional<py::gil_scoped_release> released;
    if (program_->work() > kBriefWork) released.emplace();
    work(Operands{addresses});
    released.reset();
    return outputs;
  }

  std::shared_ptr<const Program> program_;
  py::tuple held_;
  size_t inputs_;
  std::vector<Result> results_;
};

using CallFields = std::tuple<SharedStep, std::vector<std::optional<Program::Place>>, size_t>;

std::shared_ptr<Program> make_program(size_t threads, const Shape& operand_bytes,
                                      size_t arena_bytes, const std::vector<CallFields>& fields) {
  std::vector<Program::Call> calls;
  for (const auto& [step, operands, scratch] : fields) calls.push_back({step, operands, scratch});
  return std::make_shared<Program>(threads, operand_bytes, arena_bytes, calls);
}

}  // namespace

void bind_program(py::module_& module) {
  py::class_<Program, std::shared_ptr<Program>>(module, "Program", py::module_local())
      .def(py::init(&make_program))
      .def("__len__", &Program::size)
      .def_property_readonly("memory_bytes", &Program::memory_bytes)
      .def_property_readonly("table_bytes", &Program::table_bytes);
  module.def("repeat_step",
             [](std::shared_ptr<Program> program, size_t times, size_t inputs, size_t states,
                size_t outputs) { return repeat_step(program, times, inputs, states, outputs); });
  py::class_<Callable>(module, "Callable", py::module_local())
      .def(py::init<std::shared_ptr<Program>, py::tuple,
                    const std::vector<std::pair<py::dtype, Shape>>&>())
      .def("run", &Callable::run)
      .def("time", &Callable::time);
}

}  // namespace neonrpc::bindings
