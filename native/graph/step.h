// A kernel with its shapes and options fixed. Running one allocates nothing and changes nothing but
// its outputs and scratch, so threads may share it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "kernels/strides.h"
#include "runtime/context.h"
#include "runtime/scratch.h"

namespace neonrpc {

// Steps check only what memory safety needs. The operators explain mistakes to the user, so a
// failure here is the compiler's fault.
inline void require(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

// The one fault of the user's that shows only in the data.
struct BeyondRange : std::range_error {
  using std::range_error::range_error;
};

// The addresses of a step's inputs, and then of its outputs.
struct Operands {
  void* const* addresses;

  template <class Element>
  Element* as(size_t index) const {
    return static_cast<Element*>(addresses[index]);
  }
  float* operator[](size_t index) const { return as<float>(index); }
};

// How many bytes of an operand a step may touch. An optional one may be null.
struct Extent {
  size_t bytes;
  bool optional = false;
};

inline Extent floats(size_t count) { return {count * sizeof(float)}; }
inline Extent optional_floats(size_t count) { return {count * sizeof(float), true}; }

struct Step {
  std::vector<Extent> extents;
  double work;  // in multiply-adds, or their equivalent
  ScratchSize scratch;
  std::function<void(const Context&, Operands, Scratch)> run;
  size_t table_bytes = 0;  // that it keeps, at most
};

using SharedStep = std::shared_ptr<Step>;

inline SharedStep share(Step step) { return std::make_shared<Step>(std::move(step)); }

}  // namespace neonrpc
