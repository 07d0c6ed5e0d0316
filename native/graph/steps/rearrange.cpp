#include "kernels/rearrange.h"

#include "graph/steps.h"

namespace neonrpc {
namespace {

template <class Element>
SharedStep copy_elements(Type type, const Shape& shape, const Shape& from, const Shape& to,
                         const Shape& offsets) {
  const auto run = [copy = prepare_copy<Element>(merge_axes(shape, from, to)), offsets](
                       const Context& context, Operands at, Scratch) {
    Element* out = at.as<Element>(offsets.size());
    for (size_t i = 0; i < offsets.size(); ++i) copy(context, at.as<Element>(i), out + offsets[i]);
  };
  std::vector<Extent> extents(offsets.size() + 1, elements(type, span_of(shape, from)));
  const size_t last = *std::max_element(offsets.begin(), offsets.end());
  extents.back() = elements(type, last + span_of(shape, to));
  return share({extents, 8.0 * count_of(shape) * offsets.size(), {}, run});
}

}  // namespace

SharedStep copy_step(Type type, const Shape& shape, const Shape& from, const Shape& to,
                     const Shape& offsets) {
  require(count_of(shape) > 0 && !offsets.empty(), "the copy is empty");
  const size_t bytes = elements(type, 1).bytes;
  require(bytes != 2, "no copying for this type");
  return (bytes == 1 ? copy_elements<uint8_t> : copy_elements<float>)(type, shape, from, to,
                                                                      offsets);
}

SharedStep widen_step(size_t count) {
  const auto run = [=](const Context& context, Operands at, Scratch) {
    to_floats(context, at.as<uint8_t>(0), count, at[1]);
  };
  return share({{elements(Type::kUint8, count), floats(count)}, 4.0 * count, {}, run});
}

SharedStep take_step(size_t outer, size_t length, size_t inner, size_t count) {
  require(length > 0 && inner > 0 && count > 0, "there is nothing to take");
  const auto run = [=](const Context& context, Operands at, Scratch) {
    take(context, at[0], outer, length, inner, at.as<int32_t>(1), count, at[2]);
  };
  const size_t taken = outer * count * inner;
  return share({{floats(outer * length * inner), elements(Type::kInt32, count), floats(taken)},
                8.0 * taken,
                {},
                run});
}

}  // namespace neonrpc
