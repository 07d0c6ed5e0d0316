// Elementwise functions over strided operands, a block at a time. A single function and a whole
// expression are both formulas, so neither needs a full-size temporary.
#pragma once

#include <array>
#include <vector>

#include "kernels/elementwise.h"
#include "kernels/strides.h"
#include "runtime/context.h"
#include "runtime/scratch.h"

namespace neonrpc {

// Slots number the operands first, then the temporaries. The last instruction writes the result.
struct Instruction {
  const Function* function;
  Parameters parameters;
  size_t target;
  std::array<size_t, 3> sources;
  ElementwiseOf<Half> for_halves;

  void run(size_t count, float* out, const float* const* in) const {
    function->run(count, out, in, parameters);
  }
  void run(size_t count, Half* out, const Half* const* in) const {
    for_halves(count, out, in, parameters);
  }
};

class Formula {
 public:
  // The result is contiguous, and not empty. Each operand has its shape, and strides of its own.
  // Throws std::invalid_argument if an instruction reads a slot that holds nothing yet.
  Formula(Type type, const Shape& shape, const std::vector<Shape>& strides,
          std::vector<Instruction> instructions);

  double work() const { return 8.0 * count_ * instructions_.size(); }
  ScratchSize scratch_size() const;
  void run(const Context& context, const void* const* operands, void* out, Scratch scratch) const;

 private:
  // Hands out an operand's values in the order of the result's.
  struct Reader {
    StridedAxes outer;
    StridedAxis inner;
    bool whole;     // it is already in that order
    size_t period;  // if it is short, after how many values they repeat; else 0

    template <class Real>
    void expand(const Real* data, size_t start, size_t count, Real* out) const;
    template <class Real>
    const Real* read(const Real* data, size_t start, size_t count, Real* room) const;
  };

  size_t slot_size() const;
  template <class Real>
  void run_blocks(const Real* const* operands, size_t begin, size_t end, Real* out,
                  Real* scratch) const;

  Type type_;
  size_t count_, slots_;
  std::vector<Reader> readers_;
  std::vector<Instruction> instructions_;
  bool needs_blocks_;
};

}  // namespace neonrpc
