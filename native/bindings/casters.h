// A description comes from Python as a plain tuple of its fields, and an element type as a dtype.
// So the compiler can print a step, and name a constant by the steps that make it.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <string_view>

#include "graph/execute.h"
#include "graph/steps.h"

namespace neonrpc::bindings {

namespace py = pybind11;

// The enumerator whose place in `names` is that of `name`.
template <class Enum>
Enum named(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "unknown option");
  return Enum(found - names.begin());
}

inline Type type_of(const py::dtype& dtype) {
  const char code[] = {dtype.kind(), char('0' + dtype.itemsize())};
  return named<Type>({code, 2}, {"f4", "f2", "i1", "u1", "i4", "i8", "b1", "i2"});
}

inline Precision precision_of(const py::dtype& dtype) {
  require(type_of(dtype) <= Type::kInt8, "weights cannot have this type");
  return Precision(type_of(dtype));
}

template <class Record, class... Fields>
Record make_record(Fields... fields) {
  return {fields...};
}

inline Activation make_activation(std::string_view name, float alpha, float beta) {
  return Activation(name, {alpha, beta});
}

inline Instruction make_instruction(std::string_view name, float alpha, float beta, size_t target,
                                    Shape sources) {
  Instruction instruction{
      &find_function(name), {alpha, beta}, target, {}, find_half_function(name)};
  require(sources.size() == instruction.function->arity, "wrong number of operands");
  std::copy(sources.begin(), sources.end(), instruction.sources.begin());
  return instruction;
}

inline ResizeRules make_rules(std::string_view mode, std::string_view coordinates,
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

inline Picture make_picture(std::string_view format, size_t stride, Colours colours, Resize resize,
                            Span rows, Span columns, uint8_t fill, bool channels_first, Type type) {
  const auto known = named<PixelFormat>(format, {"packed", "nv12", "i420", "yuyv"});
  return {known, stride, colours, resize, rows, columns, fill, channels_first, type};
}

// The sizes are the steps, the batch, the inputs, the size and the outputs. The activations are the
// limit on the sums, and those of the gates, the candidate and the output.
inline Cell make_cell(std::string_view kind, bool reverse, bool couples_gates,
                      std::array<size_t, 5> sizes, float cell_clip,
                      std::array<Activation, 4> activations, std::array<Precision, 3> precisions) {
  const auto [steps, batch, inputs, size, outputs] = sizes;
  const auto [limit, gate, candidate, output] = activations;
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

// Makes a value by calling `kMake` on a tuple's items, or on a dtype.
template <auto kMake, class = decltype(kMake)>
struct Caster;

template <auto kMake, class Value, class... Fields>
struct Caster<kMake, Value (*)(Fields...)> {
  PYBIND11_TYPE_CASTER(Value, py::detail::const_name("tuple"));

  bool load(py::handle source, bool convert) {
    py::detail::make_caster<std::tuple<Fields...>> fields;
    if (!fields.load(source, convert)) return false;
    value = std::apply(kMake, py::detail::cast_op<std::tuple<Fields...>>(std::move(fields)));
    return true;
  }
};

template <auto kMake, class Value>
struct Caster<kMake, Value (*)(const py::dtype&)> {
  PYBIND11_TYPE_CASTER(Value, py::detail::const_name("numpy.dtype"));

  bool load(py::handle source, bool) {
    if (!py::isinstance<py::dtype>(source)) return false;
    value = kMake(py::reinterpret_borrow<py::dtype>(source));
    return true;
  }
};

}  // namespace neonrpc::bindings

#define NEONRPC_CAST(Class, ...)                                                                   \
  template <>                                                                                      \
  struct type_caster<neonrpc::Class> : neonrpc::bindings::Caster<neonrpc::bindings::__VA_ARGS__> { \
  }
#define NEONRPC_CAST_RECORD(Class, ...) \
  NEONRPC_CAST(Class, make_record<neonrpc::Class, __VA_ARGS__>)

namespace pybind11::detail {

NEONRPC_CAST(Type, type_of);
NEONRPC_CAST(Precision, precision_of);
NEONRPC_CAST(Activation, make_activation);
NEONRPC_CAST(Instruction, make_instruction);
NEONRPC_CAST(ResizeRules, make_rules);
NEONRPC_CAST(Cell, make_cell);
NEONRPC_CAST_RECORD(Sweep, size_t, size_t, size_t, size_t, size_t, size_t);
NEONRPC_CAST_RECORD(ImageStrides, size_t, size_t, size_t, size_t);
NEONRPC_CAST_RECORD(Windows, size_t, size_t, neonrpc::Sweep, neonrpc::Sweep, neonrpc::ImageStrides);
NEONRPC_CAST_RECORD(Convolution, neonrpc::Windows, size_t, size_t, neonrpc::Activation, bool,
                    neonrpc::Type);
NEONRPC_CAST_RECORD(WinogradKind, size_t, size_t, neonrpc::Type);
NEONRPC_CAST_RECORD(IntegerConv, neonrpc::Windows, size_t, size_t, neonrpc::Type,
                    neonrpc::Activation);
NEONRPC_CAST_RECORD(IntegerPacking, size_t, size_t, size_t, bool);
NEONRPC_CAST_RECORD(Pooling::Counted, size_t, size_t);
NEONRPC_CAST_RECORD(Pooling, neonrpc::Windows, bool, neonrpc::Pooling::Counted,
                    neonrpc::Pooling::Counted, neonrpc::Type);
NEONRPC_CAST_RECORD(WinogradWeights, size_t, size_t, size_t, bool, size_t, size_t);
NEONRPC_CAST_RECORD(Normalisation, size_t, size_t, bool);
NEONRPC_CAST_RECORD(Attention, neonrpc::Shape, size_t, size_t, size_t, size_t, neonrpc::Shape,
                    neonrpc::Shape, neonrpc::Shape, neonrpc::Shape, neonrpc::Shape);
NEONRPC_CAST_RECORD(Axis, size_t, size_t, double);
NEONRPC_CAST_RECORD(Resize, size_t, size_t, neonrpc::Axis, neonrpc::Axis, neonrpc::ResizeRules);
NEONRPC_CAST_RECORD(Colours, uint8_t, float, float, float, float, float, bool);
NEONRPC_CAST_RECORD(Span, size_t, size_t, size_t, size_t);
NEONRPC_CAST(Picture, make_picture);
NEONRPC_CAST_RECORD(Fourier, size_t, bool, bool, size_t, size_t);
NEONRPC_CAST_RECORD(Filterbank, size_t, float, neonrpc::Shape, neonrpc::Shape);
NEONRPC_CAST_RECORD(Lines, size_t, size_t, size_t);
NEONRPC_CAST_RECORD(Indexing, size_t, bool, bool, neonrpc::Shape, size_t, size_t, neonrpc::Type,
                    neonrpc::Type);
NEONRPC_CAST_RECORD(TopK, neonrpc::Lines, size_t, bool, neonrpc::Type);
NEONRPC_CAST_RECORD(Suppression, size_t, size_t, size_t, size_t);
NEONRPC_CAST_RECORD(Buffer, neonrpc::Type, size_t);
NEONRPC_CAST_RECORD(Program::Place, size_t, size_t, neonrpc::Type);
NEONRPC_CAST_RECORD(Frames, size_t, size_t, size_t);

}  // namespace pybind11::detail
