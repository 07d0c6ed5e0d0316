// A kernel with its shapes and options fixed. Running one allocates nothing and changes nothing but
// its outputs and scratch, so threads may share it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "kernels/gemm.h"
#include "kernels/strides.h"
#include "kernels/types.h"
#include "runtime/context.h"
#include "runtime/float_mode.h"
#include "runtime/scratch.h"

namespace neonrpc {

// Steps check only types, and what memory safety needs. The operators explain mistakes to the user,
// so a failure here is the compiler's fault.
inline void require(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

// The addresses of a step's inputs, and then of its outputs.
struct Operands {
  void* const* addresses;

  template <class Element>
  Element* as(size_t index) const {
    return static_cast<Element*>(addresses[index]);
  }
  float* operator[](size_t index) const { return as<float>(index); }
};

// An operand's type, and how many of its bytes a step may touch. An optional one may be null.
struct Extent {
  Type type;
  size_t bytes;
  bool optional = false;
};

inline Extent elements(Type type, size_t count) { return {type, count * size_of(type)}; }
inline Extent floats(size_t count) { return elements(Type::kFloat32, count); }
inline Extent optional(Extent extent, bool may_be_null = true) {
  return {extent.type, extent.bytes, may_be_null};
}
inline Extent optional_elements(Type type, size_t count) { return optional(elements(type, count)); }
inline Extent optional_floats(size_t count) { return optional(floats(count)); }

// Packed weights have the type of their precision.
inline Extent matrices(const Matrix& matrix, size_t count = 1) {
  constexpr Type kTypes[] = {Type::kFloat32, Type::kFloat16, Type::kInt8};
  return {kTypes[int(matrix.precision)], count * matrix.floats() * sizeof(float)};
}

struct Step {
  std::vector<Extent> extents;
  double work;  // in multiply-adds, or their equivalent
  ScratchSize scratch;
  std::function<void(const Context&, Operands, Scratch)> run;
  size_t table_bytes = 0;  // that it keeps, at most
};

using SharedStep = std::shared_ptr<Step>;

inline SharedStep share(Step step) { return std::make_shared<Step>(std::move(step)); }

// Of a step whose results have that type. An overflow of float16 is an error, since an infinity
// may turn into a finite, wrong answer further on.
inline SharedStep share(Type type, Step step) {
  if (type == Type::kFloat32) return share(std::move(step));
  require(type == Type::kFloat16 && computes_in_halves(), "no arithmetic of this type");
  step.run = [run = std::move(step.run)](const Context& context, Operands at, Scratch scratch) {
    take_overflow();
    run(context, at, scratch);
    if (take_overflow()) {
      throw BeyondRange("a value overflowed float16; load the model with arithmetic='float32'");
    }
  };
  return share(std::move(step));
}

}  // namespace neonrpc
