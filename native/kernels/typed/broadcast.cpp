#include "kernels/typed.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

constexpr size_t kBlock = 512, kMostOperands = 3;

// Elements `begin` to `end` of a view: in place if they are neighbours, and else copied to `room`.
template <class Element>
const void* neighbours(const StridedAxes& axes, const Element* x, size_t begin, size_t end,
                       Element* __restrict room) {
  const StridedAxis last = axes.back();
  if (last.extent < 16 || last.from > 1) {
    for_each_place(axes, begin, end, [&](size_t from, size_t to) { room[to - begin] = x[from]; });
    return room;
  }
  for (size_t at = begin, count; at < end; at += count) {
    count = std::min(end - at, last.extent - at % last.extent);
    const Element* run = nullptr;
    for_each_place(axes, at, at + 1, [&](size_t from, size_t) { run = x + from; });
    if (last.from == 1 && count == end - begin) return run;
    Element* to = room + (at - begin);
    last.from == 1 ? std::copy_n(run, count, to) : std::fill_n(to, count, Element(*run));
  }
  return room;
}

}  // namespace

Broadcast::Broadcast(TypedLoop loop, const Shape& shape, const std::vector<Shape>& strides,
                     const std::vector<Type>& types, Type result)
    : loop_(loop), count_(count_of(shape)), result_bytes_(size_of(result)) {
  if (types.size() > kMostOperands) throw std::logic_error("too many operands");
  Shape dense(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) dense[i - 1] = dense[i] * shape[i];
  for (size_t i = 0; i < types.size(); ++i) {
    operands_.push_back({merge_axes(shape, strides.at(i), dense), size_of(types[i])});
  }
}

void Broadcast::run(const Context& context, const void* const* in, void* out) const {
  const size_t threads = threads_for(context, work());
  parallel_ranges(context, threads, count_, 1 << 16, [&](size_t first, size_t last) {
    alignas(kCacheLine) std::byte room[kMostOperands][kBlock * 8];
    for (size_t begin = first; begin < last; begin += kBlock) {
      const size_t end = std::min(begin + kBlock, last);
      const void* blocks[kMostOperands];
      for (size_t i = 0; i < operands_.size(); ++i) {
        blocks[i] = with_size(operands_[i].bytes, [&](auto element) {
          using Element = decltype(element);
          return neighbours(operands_[i].axes, static_cast<const Element*>(in[i]), begin, end,
                            reinterpret_cast<Element*>(room[i]));
        });
      }
      loop_(end - begin, static_cast<std::byte*>(out) + begin * result_bytes_, blocks);
    }
  });
}

}  // namespace neonrpc
