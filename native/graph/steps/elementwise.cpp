#include "graph/steps.h"
#include "kernels/add_bias.h"
#include "kernels/softmax.h"

namespace neonrpc {

SharedStep formula_step(Type type, const Shape& shape, const std::vector<Shape>& strides,
                        std::vector<Instruction> instructions) {
  const Formula formula(type, shape, strides, std::move(instructions));
  std::vector<Extent> extents;
  for (const Shape& own : strides) extents.push_back(elements(type, span_of(shape, own)));
  extents.push_back(elements(type, count_of(shape)));
  const auto run = [formula, out = strides.size()](const Context& context, Operands at,
                                                   Scratch scratch) {
    formula.run(context, at.addresses, at[out], scratch);
  };
  return share(type, {extents, formula.work(), formula.scratch_size(), run});
}

SharedStep add_bias_step(size_t rows, size_t width, size_t start, size_t end) {
  require(start <= end && end <= width, "the columns are out of range");
  const auto run = [=](const Context& context, Operands at, Scratch) {
    add_bias(context, at[0], rows, width, at[1], start, end, at[2]);
  };
  return share(
      {{floats(rows * width), floats(end), floats(rows * width)}, 8.0 * rows * width, {}, run});
}

SharedStep softmax_step(size_t outer, size_t length, size_t inner) {
  const size_t count = outer * length * inner;
  require(count > 0, "the softmax is empty");
  const auto run = [=](const Context& context, Operands at, Scratch) {
    softmax(context, at[0], outer, length, inner, at[1]);
  };
  return share({{floats(count), floats(count)}, 24.0 * count, {}, run});
}

SharedStep reduce_step(Reduction kind, size_t outer, size_t length, size_t inner) {
  require(inner > 0, "the reduction is empty");
  const auto run = [=](const Context& context, Operands at, Scratch) {
    reduce(context, kind, at[0], outer, length, inner, at[1]);
  };
  return share({{floats(outer * length * inner), floats(outer * inner)},
                4.0 * outer * (length + 1) * inner,
                {},
                run});
}

}  // namespace neonrpc
