#include <functional>

#include "kernels/typed/functions.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace NEONRPC_ISA::typed;

constexpr size_t kColumns = 1024;  // of neighbouring lines, which are taken together

// Takes the index of the first line's start, that of its result, and the number of lines.
using Strip = std::function<void(size_t, size_t, size_t)>;

void for_each_strip(const Context& context, Lines lines, const Strip& body) {
  const size_t strips = divide_up(lines.inner, kColumns);
  const size_t size = (lines.length + 1) * std::min(lines.inner, kColumns);
  const size_t threads = threads_for(context, 4.0 * lines.outer * strips * size);
  parallel_ranges(context, threads, lines.outer * strips, (1 << 18) / size,
                  [&](size_t i, size_t end) {
                    for (; i < end; ++i) {
                      const size_t outer = i / strips, column = i % strips * kColumns;
                      body(outer * lines.length * lines.inner + column,
                           outer * lines.inner + column, std::min(kColumns, lines.inner - column));
                    }
                  });
}

// Calls body(begin, end) on pieces of a line, between which the call may be stopped.
template <class Body>
void in_pieces(const Context& context, size_t length, size_t columns, Body body) {
  const size_t piece = (1 << 18) / columns;
  for (size_t begin = 0; begin < length; begin += piece) {
    if (begin > 0) context.stop_if_cancelled();
    body(begin, std::min(length, begin + piece));
  }
}

template <class T, T kFunction(T, T), int64_t kStart>
void reduce_lines(const Context& context, Lines lines, const void* x, void* out) {
  for_each_strip(context, lines, [&](size_t first, size_t result, size_t columns) {
    const T* __restrict from = static_cast<const T*>(x) + first;
    T* __restrict to = static_cast<T*>(out) + result;
    std::fill_n(to, columns, T(kStart));
    in_pieces(context, lines.length, columns, [=](size_t i, size_t end) {
      if (lines.inner == 1) {
        T total = *to;
        for (; i < end; ++i) total = kFunction(total, from[i]);
        *to = total;
      }
      for (; i < end; ++i) {
        for (size_t j = 0; j < columns; ++j) to[j] = kFunction(to[j], from[i * lines.inner + j]);
      }
    });
  });
}

template <class T>
void running_sum(const Context& context, Lines lines, const void* x, void* out) {
  for_each_strip(context, lines, [&](size_t first, size_t, size_t columns) {
    const T* __restrict from = static_cast<const T*>(x) + first;
    T* to = static_cast<T*>(out) + first;
    std::copy_n(from, columns, to);
    in_pieces(context, lines.length - 1, columns, [=](size_t i, size_t end) {
      for (; i < end; ++i) {
        const T* before = to + i * lines.inner;
        apply_each<add<T>>(columns, to + (i + 1) * lines.inner, before,
                           from + (i + 1) * lines.inner);
      }
    });
  });
}

}  // namespace

LineKernel find_reduction(std::string_view name, Type type) {
  return with_number(type, [name](auto x) -> LineKernel {
    using T = decltype(x);
    if (name == "mul") return reduce_lines<T, mul<T>, 1>;
    if constexpr (!kIsFloat<T>) {  // reduce.h has the rest for floats
      if (name == "add") return reduce_lines<T, add<T>, 0>;
      if (name == "minimum") return reduce_lines<T, minimum<T>, std::numeric_limits<T>::max()>;
      if (name == "maximum") return reduce_lines<T, maximum<T>, std::numeric_limits<T>::min()>;
    }
    unknown(name);
  });
}

LineKernel find_running_sum(Type type) {
  return with_number(type, [](auto x) -> LineKernel { return running_sum<decltype(x)>; });
}

}  // namespace neonrpc
