#pragma once

#include <cstddef>

namespace neonrpc {

// Rows that are `stride` elements apart. A stride of 0 repeats one row, as a bias does.
template <class Element>
struct Rows {
  Element* data = nullptr;
  size_t stride = 0;

  Element* operator[](size_t row) const { return data + row * stride; }
  Rows from(size_t row, size_t column) const {
    return data ? Rows{data + row * stride + column, stride} : Rows{};
  }
  operator Rows<const Element>() const { return {data, stride}; }
};

}  // namespace neonrpc
