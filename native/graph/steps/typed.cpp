#include <cstring>

#include "graph/steps.h"

namespace neonrpc {
namespace {

SharedStep broadcast_step(TypedLoop loop, const Shape& shape, const std::vector<Shape>& strides,
                          const std::vector<Type>& types, Type result) {
  require(count_of(shape) > 0 && strides.size() == types.size(), "wrong operands");
  const Broadcast broadcast(loop, shape, strides, types, result);
  std::vector<Extent> extents;
  for (size_t i = 0; i < types.size(); ++i) {
    extents.push_back(elements(types[i], span_of(shape, strides[i])));
  }
  extents.push_back(elements(result, count_of(shape)));
  const auto run = [broadcast, out = types.size()](const Context& context, Operands at, Scratch) {
    broadcast.run(context, at.addresses, at.addresses[out]);
  };
  return share({extents, broadcast.work(), {}, run});
}

SharedStep line_step(LineKernel kernel, Type type, Lines lines, size_t result_length) {
  const size_t count = lines.outer * lines.inner;
  require(count * result_length > 0, "the result is empty");
  const auto run = [=](const Context& context, Operands at, Scratch) {
    kernel(context, lines, at.addresses[0], at.addresses[1]);
  };
  return share({{elements(type, count * lines.length), elements(type, count * result_length)},
                4.0 * count * (lines.length + 1),
                {},
                run});
}

// Of x, the indices, and what they pick.
std::vector<Extent> extents_of(const Indexing& how) {
  require(how.index_type == Type::kInt32 || how.index_type == Type::kInt64, "wrong indices");
  const size_t rows = how.batch * how.count;
  require(rows * how.inner > 0, "nothing is picked");
  return {elements(how.type, (how.shares_x ? 1 : how.batch) * count_of(how.extents) * how.inner),
          elements(how.index_type, (how.shares_indices ? how.count : rows) * how.extents.size()),
          elements(how.type, rows * how.inner)};
}

}  // namespace

SharedStep cast_step(Type from, Type to, const Shape& shape, const std::vector<Shape>& strides) {
  return broadcast_step(find_cast(from, to), shape, strides, {from}, to);
}

SharedStep narrow_step(const Shape& shape, const std::vector<Shape>& strides) {
  return share(Type::kFloat16, *cast_step(Type::kFloat32, Type::kFloat16, shape, strides));
}

SharedStep exact_step(std::string_view function, Type type, const Shape& shape,
                      const std::vector<Shape>& strides) {
  const bool compares = function == "equal" || function == "less" || function == "less_equal";
  return broadcast_step(find_exact(function, type), shape, strides, {type, type},
                        compares ? Type::kBool : type);
}

SharedStep where_step(Type type, const Shape& shape, const std::vector<Shape>& strides) {
  return broadcast_step(find_where(type), shape, strides, {Type::kBool, type, type}, type);
}

SharedStep typed_reduce_step(std::string_view function, Type type, Lines lines) {
  return line_step(find_reduction(function, type), type, lines, 1);
}

SharedStep running_sum_step(Type type, Lines lines) {
  return line_step(find_running_sum(type), type, lines, lines.length);
}

SharedStep require_step(size_t count, std::string fault) {
  require(count > 0, "there is nothing to require");
  const auto run = [=](const Context&, Operands at, Scratch) {
    if (std::memchr(at.addresses[0], 0, count)) throw BeyondRange(fault);
    std::memset(at.addresses[1], 1, count);
  };
  const Extent bools = elements(Type::kBool, count);
  return share({{bools, bools}, 1.0 * count, {}, run});
}

SharedStep lookup_step(const Indexing& how) {
  const auto run = [=](const Context& context, Operands at, Scratch) {
    lookup(context, how, at.addresses[0], at.addresses[1], at.addresses[2]);
  };
  return share({extents_of(how), 8.0 * how.batch * how.count * (how.inner + 2), {}, run});
}

SharedStep scatter_step(std::string_view reduction, const Indexing& how) {
  require(!how.shares_x, "each of the batch needs its own result");
  std::vector<Extent> extents = extents_of(how);
  extents.push_back(extents[0]);
  const auto run = [how, update = find_update(reduction, how.type)](const Context& context,
                                                                    Operands at, Scratch) {
    scatter(context, how, update, at.addresses[0], at.addresses[1], at.addresses[2],
            at.addresses[3]);
  };
  return share({extents, 2.0 * (extents[0].bytes + extents[1].bytes + extents[2].bytes), {}, run});
}

SharedStep top_k_step(const TopK& top) {
  const size_t lines = top.lines.outer * top.lines.inner, length = top.lines.length;
  require(lines * top.count > 0 && top.count <= length && length <= INT32_MAX, "wrong count");
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    top.run(context, at.addresses[0], at.addresses[1], at.as<int64_t>(2), scratch);
  };
  return share({{elements(top.type, lines * length), elements(top.type, lines * top.count),
                 elements(Type::kInt64, lines * top.count)},
                lines * (8.0 * length + 256.0 * (top.count - 1)),
                top.scratch_size(),
                run});
}

SharedStep non_zero_step(size_t rows, size_t length) {
  const auto run = [=](const Context& context, Operands at, Scratch) {
    non_zero(context, at.as<uint8_t>(0), rows, length, at.as<int64_t>(1), at.as<int64_t>(2));
  };
  return share({{elements(Type::kBool, rows * length), elements(Type::kInt64, rows * length),
                 elements(Type::kInt64, rows)},
                8.0 * rows * (length + 1),
                {},
                run});
}

SharedStep suppress_step(const Suppression& how) {
  const size_t lines = how.batch * how.classes;
  require(lines * how.most > 0 && how.boxes <= INT32_MAX, "wrong number of boxes");
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    how.run(context, at[0], at[1], *at[2], at[3], at[4], at.as<int64_t>(5), scratch);
  };
  return share(
      {{floats(4 * how.batch * how.boxes), floats(lines * how.boxes), floats(1), optional_floats(1),
        optional_floats(how.batch * how.boxes), elements(Type::kInt64, lines * how.most)},
       (64.0 + how.most) * lines * how.boxes,
       how.scratch_size(),
       run});
}

}  // namespace neonrpc
