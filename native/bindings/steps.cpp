#include "graph/steps.h"

#include <string_view>

#include "bindings/bindings.h"

namespace neonrpc::bindings {
namespace {

// The enumerator whose place in `names` is that of `name`.
template <class Enum>
Enum named(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "unknown option");
  return Enum(found - names.begin());
}

// A class that Python makes from its fields, in order.
template <class Class, class... Fields>
void bind_record(py::module_& module, const char* name) {
  py::class_<Class>(module, name, py::module_local()).def(py::init([](Fields... fields) {
    return Class{fields...};
  }));
}

Instruction make_instruction(std::string_view name, float alpha, float beta, size_t target,
                             const Shape& sources) {
  Instruction instruction{&find_function(name), {alpha, beta}, target, {}};
  require(sources.size() == instruction.function->arity, "wrong number of operands");
  std::copy(sources.begin(), sources.end(), instruction.sources.begin());
  return instruction;
}

ResizeRules make_rules(std::string_view mode, std::string_view coordinates,
                       std::string_view rounding, std::string_view like, bool antialias,
                       bool exclude_outside, double cubic_coefficient) {
  return {named<Filter>(mode, {"nearest", "bilinear", "bicubic"}),
          named<Coordinates>(coordinates, {"half_pixel", "half_pixel_symmetric",
                                           "pytorch_half_pixel", "align_corners", "asymmetric"}),
          named<Rounding>(rounding, {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"}),
          named<Library>(like, {"", "torch", "opencv", "pillow", "onnx", "tensorflow", "paddle"}),
          antialias,
          exclude_outside,
          cubic_coefficient};
}

Cell make_cell(std::string_view kind, bool reverse, bool couples_gates, size_t steps, size_t batch,
               size_t inputs, size_t size, size_t outputs, float cell_clip, Activation limit,
               Activation gate, Activation candidate, Activation output,
               std::array<Precision, 3> precisions) {
  return {named<CellKind>(kind, {"gru_reset_before", "gru_reset_after", "lstm"}),
          reverse,
          couples_gates,
          steps,
          batch,
          inputs,
          size,
          outputs,
          cell_clip,
          {gate, limit},
          {candidate, limit},
          output,
          precisions};
}

void bind_descriptions(py::module_& module) {
  using N = size_t;
  py::class_<Activation>(module, "Activation", py::module_local())
      .def(py::init([](std::string_view name, float alpha, float beta) {
        return Activation(name, {alpha, beta});
      }));
  py::enum_<Precision>(module, "Precision", py::module_local())
      .value("float32", Precision::kFloat32)
      .value("float16", Precision::kFloat16)
      .value("int8", Precision::kInt8);
  py::class_<Instruction>(module, "Instruction", py::module_local())
      .def(py::init(&make_instruction));
  py::class_<ResizeRules>(module, "ResizeRules", py::module_local()).def(py::init(&make_rules));
  py::class_<Cell>(module, "Cell", py::module_local()).def(py::init(&make_cell));
  bind_record<Sweep, N, N, N, N, N, N>(module, "Sweep");
  bind_record<ImageStrides, N, N, N, N>(module, "ImageStrides");
  bind_record<Windows, N, N, Sweep, Sweep, ImageStrides>(module, "Windows");
  bind_record<Convolution, Windows, N, N, Activation, bool>(module, "Convolution");
  bind_record<Pooling::Counted, N, N>(module, "Counted");
  bind_record<Pooling, Windows, bool, Pooling::Counted, Pooling::Counted>(module, "Pooling");
  bind_record<WinogradWeights, N, N, N, bool, N, N>(module, "WinogradWeights");
  bind_record<Axis, N, N, double>(module, "Axis");
  bind_record<Resize, N, N, Axis, Axis, ResizeRules>(module, "Resize");
}

}  // namespace

void bind_steps(py::module_& module) {
  bind_descriptions(module);
  py::class_<Step, SharedStep>(module, "Step", py::module_local())
      .def("scratch_bytes",
           [](const Step& step, size_t threads) { return step.scratch.total(threads); });
  module.def("copy_step", copy_step);
  module.def("widen_step", widen_step);
  module.def("take_step", take_step);
  module.def("formula_step", formula_step);
  module.def("add_bias_step", add_bias_step);
  module.def("softmax_step", softmax_step);
  module.def("reduce_step", [](std::string_view kind, size_t outer, size_t length, size_t inner) {
    return reduce_step(named<Reduction>(kind, {"sum", "mean", "maximum", "minimum"}), outer, length,
                       inner);
  });
  module.def("packed_floats", [](size_t depth, size_t columns, Precision precision) {
    return Matrix{nullptr, depth, columns, true, precision}.floats();
  });
  module.def("pack_step", pack_step);
  module.def("narrow_step", narrow_step);
  module.def("product_step", product_step);
  module.def("direct_conv_step", direct_conv_step);
  module.def("depthwise_conv_step", depthwise_conv_step);
  module.def("planar_conv_step", planar_conv_step);
  module.def("planar_depthwise_conv_step", planar_depthwise_conv_step);
  module.def("winograd_conv_step", winograd_conv_step);
  module.def("separable_conv_step", separable_conv_step);
  module.def("winograd_weights_step", winograd_weights_step);
  module.def("winograd_pack_step", winograd_pack_step);
  module.def("pool_step", pool_step);
  module.def("resize_step", resize_step);
  module.def("cell_step", cell_step);
  module.def("gru_step", gru_step);
  module.def("lstm_step", lstm_step);
}

}  // namespace neonrpc::bindings
