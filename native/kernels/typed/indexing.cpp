#include <cstring>

#include "kernels/typed/functions.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd::typed;

[[noreturn, gnu::noinline]] void out_of_range(int64_t index, size_t extent) {
  throw BeyondRange("index " + std::to_string(index) + " is out of range for an axis of " +
                    std::to_string(extent));
}

// The rows of x that rows `begin` to `end` of the result are.
template <class Index>
void find_rows(const Indexing& how, const Index* indices, size_t begin, size_t end, size_t* found) {
  const size_t axes = how.extents.size(), rows = how.shares_x ? 0 : count_of(how.extents);
  const size_t* extents = how.extents.data();
  while (begin < end) {
    const size_t batch = begin / how.count, stop = std::min(end, (batch + 1) * how.count);
    const Index* next = indices + (how.shares_indices ? begin % how.count : begin) * axes;
    for (; begin < stop; ++begin) {
      size_t row = 0;
      for (size_t axis = 0; axis < axes; ++axis, ++next) {
        const size_t index = size_t(int64_t(*next)) + (*next < 0 ? extents[axis] : 0);
        if (index >= extents[axis]) out_of_range(*next, extents[axis]);
        row = row * extents[axis] + index;
      }
      *found++ = batch * rows + row;
    }
  }
}

// Calls move(rows of x, the first row of the result, count).
template <class Move>
void for_each_block(const Context& context, size_t threads, const Indexing& how,
                    const void* indices, Move move) {
  constexpr size_t kBlock = 256;
  const size_t longest = (1 << 18) / (how.inner + 8 * how.extents.size());
  parallel_ranges(context, threads, how.batch * how.count, longest, [&](size_t first, size_t last) {
    size_t places[kBlock];
    for (size_t begin = first; begin < last; begin += kBlock) {
      const size_t end = std::min(begin + kBlock, last);
      if (how.index_type == Type::kInt64) {
        find_rows(how, static_cast<const int64_t*>(indices), begin, end, places);
      } else {
        find_rows(how, static_cast<const int32_t*>(indices), begin, end, places);
      }
      move(places, begin, end - begin);
    }
  });
}

// A size of 0 stands for any.
template <size_t kBytes>
void copy_rows(const size_t* places, size_t count, size_t bytes, const char* from, char* to) {
  if (kBytes > 0) bytes = kBytes;
  for (size_t i = 0; i < count; ++i) std::memcpy(to + i * bytes, from + places[i] * bytes, bytes);
}

template <class T>
T replace(T, T update) {
  return update;
}

template <class T, T kFunction(T, T)>
void update_rows(const size_t* places, size_t count, size_t inner, const void* updates, void* out) {
  for (size_t row = 0; row < count; ++row) {
    const T* __restrict from = static_cast<const T*>(updates) + row * inner;
    T* __restrict to = static_cast<T*>(out) + places[row] * inner;
    for (size_t i = 0; i < inner; ++i) to[i] = kFunction(to[i], from[i]);
  }
}

}  // namespace

void lookup(const Context& context, const Indexing& how, const void* x, const void* indices,
            void* out) {
  const size_t threads = threads_for(context, 8.0 * how.batch * how.count * (how.inner + 2));
  const size_t bytes = how.inner * size_of(how.type);
  const auto copy = bytes == 1    ? copy_rows<1>
                    : bytes == 4  ? copy_rows<4>
                    : bytes == 16 ? copy_rows<16>
                                  : copy_rows<0>;
  for_each_block(context, threads, how, indices,
                 [=](const size_t* places, size_t first, size_t count) {
                   copy(places, count, bytes, static_cast<const char*>(x),
                        static_cast<char*>(out) + first * bytes);
                 });
}

// On one thread, since updates to the same place come in order.
void scatter(const Context& context, const Indexing& how, UpdateRows update, const void* x,
             const void* indices, const void* updates, void* out) {
  const size_t bytes = how.inner * size_of(how.type);
  std::memcpy(out, x, how.batch * count_of(how.extents) * bytes);
  for_each_block(context, 1, how, indices, [&](const size_t* places, size_t first, size_t count) {
    update(places, count, how.inner, static_cast<const char*>(updates) + first * bytes, out);
  });
}

UpdateRows find_update(std::string_view name, Type type) {
  if (name == "none") {
    return with_size(size_of(type), [](auto x) -> UpdateRows {
      return update_rows<decltype(x), replace<decltype(x)>>;
    });
  }
  return with_number(type, [name](auto x) -> UpdateRows {
    using T = decltype(x);
    if (name == "add") return update_rows<T, add<T>>;
    if (name == "mul") return update_rows<T, mul<T>>;
    if (name == "minimum") return update_rows<T, minimum<T>>;
    if (name == "maximum") return update_rows<T, maximum<T>>;
    unknown(name);
  });
}

void non_zero(const Context& context, const uint8_t* mask, size_t rows, size_t length,
              int64_t* places, int64_t* counts) {
  using simd::kBytes;
  for (size_t row = 0; row < rows; ++row, mask += length, places += length) {
    size_t count = 0;
    for (size_t i = 0; i < length; i += kBytes) {
      if ((row * length + i) % (1 << 18) < kBytes) context.stop_if_cancelled();
      const size_t end = std::min(i + kBytes, length);
      // Few of a detector's scores pass, so most vectors are skipped whole.
      if (end - i == kBytes && !simd::any_above(simd::load<simd::U32>(mask + i), 0)) continue;
      for (size_t j = i; j < end; ++j) {
        places[count] = int64_t(j);
        count += mask[j] != 0;
      }
    }
    std::fill(places + count, places + length, 0);
    counts[row] = int64_t(count);
  }
}

}  // namespace neonrpc
