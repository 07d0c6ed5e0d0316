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

// Calls visit(row of x, row of the result) for rows `begin` to `end` of the result.
template <class Index, class Visit>
void visit_rows(const Indexing& how, const Index* indices, size_t begin, size_t end, Visit visit) {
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
      visit(batch * rows + row, begin);
    }
  }
}

template <class Visit>
void for_each_row(const Context& context, size_t threads, const Indexing& how, const void* indices,
                  Visit visit) {
  const size_t longest = (1 << 18) / (how.inner + 8 * how.extents.size());
  parallel_ranges(context, threads, how.batch * how.count, longest, [&](size_t begin, size_t end) {
    if (how.index_type == Type::kInt64) {
      visit_rows(how, static_cast<const int64_t*>(indices), begin, end, visit);
    } else {
      visit_rows(how, static_cast<const int32_t*>(indices), begin, end, visit);
    }
  });
}

template <class T>
T replace(T, T update) {
  return update;
}

// On one thread, since updates to the same place come in order.
template <class T, T kFunction(T, T)>
void scatter(const Context& context, const Indexing& how, const void* x, const void* indices,
             const void* updates, void* out) {
  const size_t inner = how.inner;
  std::memcpy(out, x, how.batch * count_of(how.extents) * inner * sizeof(T));
  for_each_row(context, 1, how, indices, [=](size_t place, size_t row) {
    const T* __restrict from = static_cast<const T*>(updates) + row * inner;
    T* __restrict to = static_cast<T*>(out) + place * inner;
    for (size_t i = 0; i < inner; ++i) to[i] = kFunction(to[i], from[i]);
  });
}

}  // namespace

void lookup(const Context& context, const Indexing& how, const void* x, const void* indices,
            void* out) {
  const size_t threads = threads_for(context, 8.0 * how.batch * how.count * (how.inner + 2));
  const auto copy_rows = [&](auto bytes) {
    for_each_row(context, threads, how, indices, [=](size_t place, size_t row) {
      std::memcpy(static_cast<char*>(out) + row * bytes,
                  static_cast<const char*>(x) + place * bytes, bytes);
    });
  };
  const size_t bytes = how.inner * size_of(how.type);
  if (bytes == 1) return copy_rows(std::integral_constant<size_t, 1>());
  if (bytes == 4) return copy_rows(std::integral_constant<size_t, 4>());
  if (bytes == 16) return copy_rows(std::integral_constant<size_t, 16>());
  copy_rows(bytes);
}

ScatterKernel find_scatter(std::string_view name, Type type) {
  if (name == "none") {
    return with_size(size_of(type), [](auto x) -> ScatterKernel {
      return scatter<decltype(x), replace<decltype(x)>>;
    });
  }
  return with_number(type, [name](auto x) -> ScatterKernel {
    using T = decltype(x);
    if (name == "add") return scatter<T, add<T>>;
    if (name == "mul") return scatter<T, mul<T>>;
    if (name == "minimum") return scatter<T, minimum<T>>;
    if (name == "maximum") return scatter<T, maximum<T>>;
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
