// The types of a tensor's elements. A bool is a byte, of which all but 0 are true. int16 is only
// for samples of sound, which are cast to float32 at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace neonrpc {

using Half = uint16_t;  // the bits of a float16

enum class Type { kFloat32, kFloat16, kInt8, kUint8, kInt32, kInt64, kBool, kInt16 };

constexpr size_t size_of(Type type) {
  constexpr size_t kSizes[] = {4, 2, 1, 1, 4, 8, 1, 2};
  return kSizes[int(type)];
}

// Each of these calls body(element), for its type.
template <class Body>
auto with_integer(Type type, Body body) {
  switch (type) {
    case Type::kInt8:
      return body(int8_t());
    case Type::kUint8:
      return body(uint8_t());
    case Type::kInt32:
      return body(int32_t());
    case Type::kInt64:
      return body(int64_t());
    default:
      throw std::logic_error("the kernel does not take this type");
  }
}

template <class Body>
auto with_number(Type type, Body body) {
  return type == Type::kFloat32 ? body(float()) : with_integer(type, body);
}

// For what only moves elements: an unsigned integer of that size.
template <class Body>
auto with_size(size_t bytes, Body body) {
  if (bytes == 8) return body(uint64_t());
  if (bytes == 4) return body(uint32_t());
  return bytes == 2 ? body(uint16_t()) : body(uint8_t());
}

}  // namespace neonrpc
