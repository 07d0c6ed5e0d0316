#include "kernels/rearrange.h"

#include "graph/steps.h"

namespace neonrpc {
namespace {

// Elements move as floats, halves or bytes. One of 8 bytes is a pair of floats.
template <class Body>
SharedStep with_parts(Type type, Body body) {
  const size_t bytes = size_of(type);
  if (bytes >= 4) return body(float(), bytes / 4);
  return bytes == 2 ? body(Half(), 1) : body(uint8_t(), 1);
}

}  // namespace

SharedStep copy_step(Type type, const Shape& shape, const Shape& from, const Shape& to,
                     const Shape& offsets) {
  require(count_of(shape) > 0 && !offsets.empty(), "the copy is empty");
  std::vector<Extent> extents(offsets.size() + 1, elements(type, span_of(shape, from)));
  const size_t last = *std::max_element(offsets.begin(), offsets.end());
  extents.back() = elements(type, last + span_of(shape, to));
  return with_parts(type, [&](auto part, size_t parts) {
    using Part = decltype(part);
    const auto of_parts = [parts](Shape strides) {
      for (size_t& stride : strides) stride *= parts;
      strides.push_back(1);
      return strides;
    };
    Shape longer = shape;
    longer.push_back(parts);
    const auto copy = prepare_copy<Part>(merge_axes(longer, of_parts(from), of_parts(to)));
    const auto run = [=](const Context& context, Operands at, Scratch) {
      Part* out = at.as<Part>(offsets.size());
      for (size_t i = 0; i < offsets.size(); ++i) {
        copy(context, at.as<Part>(i), out + offsets[i] * parts);
      }
    };
    return share({extents, 8.0 * count_of(longer) * offsets.size(), {}, run});
  });
}

SharedStep take_step(Type type, size_t outer, size_t length, size_t inner, size_t count) {
  require(length > 0 && inner > 0 && count > 0, "there is nothing to take");
  const size_t taken = outer * count * inner;
  const std::vector<Extent> extents{elements(type, outer * length * inner),
                                    elements(Type::kInt32, count), elements(type, taken)};
  return with_parts(type, [&](auto part, size_t parts) {
    using Part = decltype(part);
    const auto run = [=](const Context& context, Operands at, Scratch) {
      take(context, at.as<Part>(0), outer, length, inner * parts, at.as<int32_t>(1), count,
           at.as<Part>(2));
    };
    return share({extents, 8.0 * taken * parts, {}, run});
  });
}

}  // namespace neonrpc
