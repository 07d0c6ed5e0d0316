// Walks over tensors that are views: any extents, any strides.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace neonrpc {

using Shape = std::vector<size_t>;

// One axis of two views that have the same shape. Strides are in elements, and 0 repeats.
struct StridedAxis {
  size_t extent, from, to;
};
using StridedAxes = std::vector<StridedAxis>;  // outermost first

inline size_t count_of(const Shape& shape) {
  size_t count = 1;
  for (size_t extent : shape) count *= extent;
  return count;
}

// How many elements lie from a view's first to its last.
inline size_t span_of(const Shape& shape, const Shape& strides) {
  size_t last = 0;
  for (size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides.at(i);
  return count_of(shape) == 0 ? 0 : last + 1;
}

// Drops axes of one element, and joins neighbours that are one run in both views. At least one
// axis is left.
inline StridedAxes merge_axes(const Shape& shape, const Shape& from, const Shape& to) {
  StridedAxes axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    const StridedAxis axis{shape[i], from.at(i), to.at(i)};
    if (axis.extent == 1) continue;
    if (!axes.empty() && axes.back().from == axis.extent * axis.from &&
        axes.back().to == axis.extent * axis.to) {
      axes.back() = {axes.back().extent * axis.extent, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, 1, 1});
  return axes;
}

// Calls visit(from, to) with the offsets of places `begin` to `end`. It divides once for each run
// of the last axis.
template <class Visit>
[[gnu::always_inline]] inline void for_each_place(const StridedAxes& axes, size_t begin, size_t end,
                                                  Visit visit) {
  const StridedAxis last = axes.empty() ? StridedAxis{1, 0, 0} : axes.back();
  while (begin < end) {
    size_t from = 0, to = 0, rest = begin;
    for (size_t i = axes.size(); i-- > 0 && rest > 0; rest /= axes[i].extent) {
      from += rest % axes[i].extent * axes[i].from;
      to += rest % axes[i].extent * axes[i].to;
    }
    const size_t stop = std::min(end, begin + last.extent - begin % last.extent);
    for (; begin < stop; ++begin, from += last.from, to += last.to) visit(from, to);
  }
}

// Calls body(length), with the length as a constant if it is 2 or 4, as in a detector's boxes.
template <class Body>
[[gnu::always_inline]] inline auto with_length(size_t length, Body body) {
  if (length == 2) return body(std::integral_constant<size_t, 2>());
  if (length == 4) return body(std::integral_constant<size_t, 4>());
  return body(length);
}

}  // namespace neonrpc
