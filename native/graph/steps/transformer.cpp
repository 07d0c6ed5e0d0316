#include "graph/steps.h"

namespace neonrpc {

SharedStep normalise_step(const Normalisation& how) {
  const size_t count = how.rows * how.length;
  require(count > 0, "there is nothing to normalise");
  const auto run = [=](const Context& context, Operands at, Scratch) {
    how.run(context, at[0], *at[1], at[2], at[2] ? at[3] : nullptr, at[4]);
  };
  const Extent vector = optional_floats(how.length);
  return share({{floats(count), floats(1), vector, vector, floats(count)}, 16.0 * count, {}, run});
}

SharedStep attention_step(const Attention& attention) {
  const auto extent = [&](size_t rows, size_t columns, const Shape& strides, bool may_be_turned) {
    Shape shape = attention.heads;
    shape.insert(shape.end(), {rows, columns});
    require(count_of(shape) > 0 && strides.size() == shape.size(), "the attention is empty");
    require(strides.back() == 1 || (may_be_turned && strides.rbegin()[1] == 1),
            "a matrix is not contiguous");
    return floats(span_of(shape, strides));
  };
  const std::vector<Extent> extents{
      extent(attention.queries, attention.depth, attention.query_strides, false),
      extent(attention.depth, attention.keys, attention.key_strides, true),
      extent(attention.keys, attention.width, attention.value_strides, true),
      optional_floats(1),
      optional(extent(attention.queries, attention.keys, attention.mask_strides, false)),
      extent(attention.queries, attention.width, attention.out_strides, false)};
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    attention.run(context, {at[0], at[1], at[2], at[4], at[3] ? *at[3] : 1, at[5]}, scratch);
  };
  return share({extents, attention.work(), attention.scratch_size(), run});
}

}  // namespace neonrpc
