// Puts numbers in order by integer keys, so that NaN and ties have one place on every machine.
#pragma once

#include <cstring>

#include "kernels/typed/functions.h"

namespace neonrpc::NEONRPC_ISA::typed {

template <class T>
auto key_of(T x) {
  if constexpr (kIsFloat<T>) {
    int32_t bits;
    std::memcpy(&bits, &x, sizeof x);
    const int32_t size = bits & INT32_MAX, signed_size = bits < 0 ? -size : size;
    return size > 0x7F800000 ? INT32_MAX : signed_size;
  } else {
    return x;
  }
}

template <class Key>
struct Ranked {
  Key key;
  uint32_t index;
};

// For the standard algorithms, which it lets the call stop.
class ComesFirst {
 public:
  explicit ComesFirst(const Context& context, size_t& comparisons)
      : context_(&context), comparisons_(&comparisons) {}

  template <class Key>
  bool operator()(Ranked<Key> a, Ranked<Key> b) const {
    if (++*comparisons_ % (1 << 16) == 0) context_->stop_if_cancelled();
    return a.key > b.key || (a.key == b.key && a.index < b.index);
  }

 private:
  const Context* context_;
  size_t* comparisons_;
};

}  // namespace neonrpc::NEONRPC_ISA::typed
