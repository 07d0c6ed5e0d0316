#include "kernels/rearrange.h"

#include "graph/steps.h"

namespace neonrpc {
namespace {

template <class Element>
SharedStep copy_elements(const Shape& shape, const Shape& from, const Shape& to) {
  const auto run = [copy = prepare_copy<Element>(merge_axes(shape, from, to))](
                       const Context& context, Operands at, Scratch) {
    copy(context, at.as<Element>(0), at.as<Element>(1));
  };
  return share({{{span_of(shape, from) * sizeof(Element)}, {span_of(shape, to) * sizeof(Element)}},
                8.0 * count_of(shape),
                {},
                run});
}

}  // namespace

SharedStep copy_step(size_t element_bytes, const Shape& shape, const Shape& from, const Shape& to) {
  require(count_of(shape) > 0, "the copy is empty");
  return element_bytes == 1 ? copy_elements<uint8_t>(shape, from, to)
                            : copy_elements<float>(shape, from, to);
}

SharedStep widen_step(size_t count) {
  const auto run = [=](const Context& context, Operands at, Scratch) {
    to_floats(context, at.as<uint8_t>(0), count, at[1]);
  };
  return share({{{count}, floats(count)}, 4.0 * count, {}, run});
}

SharedStep take_step(size_t outer, size_t length, size_t inner, size_t count) {
  require(length > 0 && inner > 0 && count > 0, "there is nothing to take");
  const auto run = [=](const Context& context, Operands at, Scratch) {
    take(context, at[0], outer, length, inner, at.as<int32_t>(1), count, at[2]);
  };
  const size_t taken = outer * count * inner;
  return share({{floats(outer * length * inner), {count * sizeof(int32_t)}, floats(taken)},
                8.0 * taken,
                {},
                run});
}

}  // namespace neonrpc
