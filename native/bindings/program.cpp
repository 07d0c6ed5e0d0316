#include "bindings/bindings.h"
#include "graph/execute.h"
#include "runtime/arena_pool.h"

namespace neonrpc::bindings {
namespace {

// Below this, handing the GIL to another thread would cost more than the work.
constexpr double kBriefWork = 1 << 16;
constexpr size_t kStackBytes = 16 << 10;  // an arena up to this size is on the thread's stack

struct Tensor {
  py::dtype dtype;
  std::vector<Py_intptr_t> shape;
  size_t bytes;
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

char* checked_data(py::handle item, const Tensor& expected) {
  require(py::isinstance<py::array>(item), "an input is not an array");
  const auto array = py::reinterpret_borrow<py::array>(item);
  const bool is_same_dtype = py::detail::array_proxy(item.ptr())->descr == expected.dtype.ptr();
  require(is_same_dtype || array.dtype().equal(expected.dtype), "an input has the wrong type");
  require(array.flags() & py::array::c_style && size_t(array.nbytes()) == expected.bytes,
          "an input has the wrong size or layout");
  return data_of(item);
}

// Large results start on a cache line, so that no vector store is split across two.
py::object new_array(const Tensor& result) {
  const size_t rank = result.shape.size(), bytes = result.bytes;
  if (bytes < 16 << 10) return numpy_array(result.dtype, rank, result.shape.data(), nullptr);
  const Py_intptr_t count = Py_intptr_t((bytes + kCacheLine) / result.dtype.itemsize());
  py::object storage = numpy_array(result.dtype, 1, &count, nullptr);
  char* start = data_of(storage) + -reinterpret_cast<size_t>(data_of(storage)) % kCacheLine;
  py::object array = numpy_array(result.dtype, rank, result.shape.data(), start);
  py::detail::npy_api::get().PyArray_SetBaseObject_(array.ptr(), storage.release().ptr());
  return array;
}

// It keeps its constants alive.
struct BoundProgram : Program {
  BoundProgram(size_t threads, std::vector<Buffer> operands, std::vector<py::array> constants,
               size_t arena_bytes)
      : Program(threads, std::move(operands), buffers_of(constants), arena_bytes),
        arrays(std::move(constants)) {}

  static std::vector<Buffer> buffers_of(const std::vector<py::array>& arrays) {
    std::vector<Buffer> buffers;
    for (const py::array& array : arrays) {
      require(array.flags() & py::array::c_style, "a constant is not dense");
      buffers.push_back({type_of(array.dtype()), size_t(array.nbytes()),
                         reinterpret_cast<std::byte*>(data_of(array))});
    }
    return buffers;
  }

  std::vector<py::array> arrays;
};

// A program between NumPy arrays: it takes the inputs and the states, and makes the rest.
class Callable {
 public:
  Callable(std::shared_ptr<BoundProgram> program,
           const std::vector<std::pair<py::dtype, Shape>>& tensors, Frames frames,
           std::shared_ptr<ArenaPool> pool)
      : program_(std::move(program)), frames_(frames), pool_(std::move(pool)) {
    const std::vector<Buffer>& operands = program_->operands();
    require(
        tensors.size() == operands.size() && frames.inputs + 2 * frames.states <= tensors.size(),
        "wrong operands");
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto& [dtype, shape] = tensors[i];
      const size_t bytes = count_of(shape) * dtype.itemsize();
      const size_t times = frames.advances(*program_, i) ? frames.count : 1;
      require(type_of(dtype) == operands[i].type && bytes == times * operands[i].bytes,
              "a tensor has the wrong type or size");
      tensors_.push_back({dtype, {shape.begin(), shape.end()}, bytes});
    }
    for (size_t i = 0; i < frames.states; ++i) {
      require(operands[frames.inputs + i].bytes == operands.rbegin()[frames.states - 1 - i].bytes,
              "a state changes its size");
    }
    memory_bytes_ = frames.memory_bytes(*program_);
  }

  size_t heap_bytes() const { return memory_bytes_ > kStackBytes ? memory_bytes_ : 0; }

  py::tuple run(const Context& context, const py::tuple& inputs) const {
    return with_operands(inputs, [&](void** addresses, std::byte* memory) {
      execute(context, *program_, frames_, addresses, memory);
    });
  }

  std::vector<double> time(const Context& context, const py::tuple& inputs,
                           const Shape& ends) const {
    require(frames_.count == 1, "only one frame can be timed");
    std::vector<double> seconds;
    with_operands(inputs, [&](void** addresses, std::byte* memory) {
      seconds = execute_timed(context, *program_, {addresses}, memory, ends);
    });
    return seconds;
  }

 private:
  template <class Work>
  py::tuple with_operands(const py::tuple& inputs, Work work) const {
    const size_t given = inputs.size(), count = tensors_.size();
    require(given == frames_.inputs + frames_.states, "wrong number of inputs");
    void* few[16];
    std::vector<void*> many(count > std::size(few) ? count : 0);
    void** addresses = many.empty() ? few : many.data();
    for (size_t i = 0; i < given; ++i) {
      addresses[i] = checked_data(PyTuple_GET_ITEM(inputs.ptr(), py::ssize_t(i)), tensors_[i]);
    }
    py::tuple outputs(count - given);
    for (size_t i = given; i < count; ++i) {
      py::object array = new_array(tensors_[i]);
      addresses[i] = data_of(array);
      PyTuple_SET_ITEM(outputs.ptr(), py::ssize_t(i - given), array.release().ptr());
    }
    alignas(kCacheLine) std::byte stack[kStackBytes];
    std::optional<ArenaPool::Loan> loan;
#if defined(__SANITIZE_ADDRESS__)  // which sees an overrun only at the end of a heap block
    loan.emplace(nullptr, memory_bytes_);
#else
    if (heap_bytes() > 0) loan.emplace(pool_.get(), memory_bytes_);
#endif
    std::optional<py::gil_scoped_release> released;
    if ((program_->work() + 64) * frames_.count > kBriefWork) released.emplace();
    work(addresses, loan ? loan->memory() : stack);
    released.reset();
    return outputs;
  }

  std::shared_ptr<BoundProgram> program_;
  Frames frames_;
  std::shared_ptr<ArenaPool> pool_;
  std::vector<Tensor> tensors_;
  size_t memory_bytes_;
};

}  // namespace

void bind_program(py::module_& module) {
  py::class_<ArenaPool, std::shared_ptr<ArenaPool>>(module, "ArenaPool", py::module_local())
      .def(py::init<>())
      .def("trim", &ArenaPool::trim);
  py::class_<BoundProgram, std::shared_ptr<BoundProgram>>(module, "Program", py::module_local())
      .def(py::init<size_t, std::vector<Buffer>, std::vector<py::array>, size_t>())
      .def("add", &BoundProgram::add);
  py::class_<Callable>(module, "Callable", py::module_local())
      .def(py::init<std::shared_ptr<BoundProgram>, const std::vector<std::pair<py::dtype, Shape>>&,
                    Frames, std::shared_ptr<ArenaPool>>())
      .def_property_readonly("heap_bytes", &Callable::heap_bytes)
      .def("run", &Callable::run)
      .def("time", &Callable::time);
}

}  // namespace neonrpc::bindings
