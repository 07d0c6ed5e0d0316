#include "kernels/rearrange.h"

#include "kernels/gather.h"
#include "kernels/transpose.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

// Repeats part(from, to), which moves `size` elements, over the outer axes.
template <class Element, class Part>
Copy<Element> for_each_part(StridedAxes outer, size_t size, Part part) {
  size_t parts = 1;
  for (const StridedAxis& axis : outer) parts *= axis.extent;
  const size_t longest = (1 << 18) / size;
  return [=](const Context& context, const Element* from, Element* to) {
    const size_t threads = threads_for(context, 8.0 * parts * size);
    parallel_ranges(context, threads, parts, longest, [&](size_t begin, size_t end) {
      for_each_place(outer, begin, end, [&](size_t i, size_t j) { part(from + i, to + j); });
    });
  };
}

// `along` is contiguous in the source, and `inner` in the target.
template <class Element>
Copy<Element> prepare_transposition(StridedAxes outer, StridedAxis along, StridedAxis inner) {
  // Strips of the longer axis keep what is read and written in the first-level cache.
  const bool tall = inner.extent > along.extent;
  const StridedAxis cut = tall ? inner : along;
  const size_t other = tall ? along.extent : inner.extent;
  const size_t strip = std::clamp<size_t>(round_up(2048 / other + 1, 16), 32, 512);
  const size_t strips = divide_up(cut.extent, strip);
  size_t parts = strips;
  for (const StridedAxis& axis : outer) parts *= axis.extent;
  outer.push_back({strips, strip * cut.from, strip * cut.to});
  return [=](const Context& context, const Element* from, Element* to) {
    const size_t threads = threads_for(context, 16.0 * parts * std::min(strip, cut.extent) * other);
    parallel_ranges(context, threads, parts, 64, [&](size_t begin, size_t end) {
      size_t done = begin % strips * strip;
      for_each_place(outer, begin, end, [&](size_t i, size_t j) {
        const size_t length = std::min(strip, cut.extent - done);
        transpose(Rows<const Element>{from + i, inner.from}, tall ? length : other,
                  tall ? other : length, {to + j, along.to});
        done = done + length == cut.extent ? 0 : done + length;
      });
    });
  };
}

// One short table serves every piece of every row; a row's last piece overlaps the one before.
template <class Element>
Copy<Element> prepare_gathering(StridedAxes outer, StridedAxis inner) {
  const size_t piece =
      std::clamp<size_t>(UINT32_MAX / 4 / inner.from, 1, std::min<size_t>(inner.extent, 256));
  std::vector<uint32_t> sources(round_up(piece, Gather<Element>::kPerVector));
  for (size_t i = 0; i < sources.size(); ++i) {
    sources[i] = uint32_t(std::min(i, piece - 1) * inner.from);
  }
  const Gather<Element> gather(std::move(sources), (piece - 1) * inner.from + 1);
  return for_each_part<Element>(outer, inner.extent, [=](const Element* from, Element* to) {
    for (size_t next = 0; next < inner.extent; next += piece) {
      const size_t start = std::min(next, inner.extent - piece);
      gather.dispatch(
          [&](auto entry) { gather_row(entry, piece, from + start * inner.from, to + start); });
    }
  });
}

// For more than kLanes. The last vector overlaps, so that nothing past the last float is read.
void copy_every_other(const float* from, size_t length, float* to) {
  const size_t last = length - kLanes;
  for (size_t i = 0; i < last; i += kLanes) {
    store(to + i, evens(load(from + 2 * i), load(from + 2 * i + kLanes)));
  }
  store(to + last, odds(load(from + 2 * last - 1), load(from + 2 * last - 1 + kLanes)));
}

}  // namespace

template <class Element>
Copy<Element> prepare_copy(StridedAxes axes) {
  const StridedAxis inner = axes.back();
  axes.pop_back();
  const size_t length = inner.extent;
  if constexpr (std::is_same_v<Element, float>) {
    if (inner.to == 1 && inner.from == 0) {
      return for_each_part<float>(
          axes, length, [=](const float* from, float* to) { fill_floats(*from, length, to); });
    }
    if (inner.to == 1 && inner.from == 2 && length > kLanes) {
      return for_each_part<float>(
          axes, length, [=](const float* from, float* to) { copy_every_other(from, length, to); });
    }
    if (inner.to == 1 && inner.from == 1 && length <= 256) {
      return with_length(length, [&](auto count) {
        return for_each_part<float>(
            axes, length, [=](const float* from, float* to) { copy_floats(from, count, to); });
      });
    }
  }
  const auto along =
      std::find_if(axes.begin(), axes.end(), [](const auto& axis) { return axis.from == 1; });
  // A target of few rows is gathered faster than it is transposed.
  if (inner.to == 1 && inner.from > 1 && along != axes.end() && (inner.from > 4 || length < 16)) {
    const StridedAxis contiguous = *along;
    axes.erase(along);
    return prepare_transposition<Element>(axes, contiguous, inner);
  }
  if (inner.to == 1 && inner.from == 1 && length <= 512) {
    return for_each_part<Element>(axes, length, [=](const Element* from, Element* to) {
      copy_bytes(from, length * sizeof(Element), to);
    });
  }
  if (inner.to == 1 && inner.from == 1) {
    return for_each_part<Element>(
        axes, length, [=](const Element* from, Element* to) { std::copy_n(from, length, to); });
  }
  if constexpr (!kIsHalf<Element>) {
    if (inner.to == 1 && inner.from > 1) return prepare_gathering<Element>(axes, inner);
  }
  return for_each_part<Element>(axes, length, [=](const Element* from, Element* to) {
    for (size_t i = 0; i < length; ++i) to[i * inner.to] = from[i * inner.from];
  });
}

template Copy<float> prepare_copy(StridedAxes);
template Copy<Half> prepare_copy(StridedAxes);
template Copy<uint8_t> prepare_copy(StridedAxes);

template <class Element>
void take(const Context& context, const Element* x, size_t outer, size_t length, size_t inner,
          const int32_t* indices, size_t count, Element* out) {
  const auto source = [=](size_t j) { return std::min<size_t>(uint32_t(indices[j]), length - 1); };
  const size_t threads = threads_for(context, 8.0 * outer * count * inner);
  const size_t longest = (1 << 18) / (count * inner);
  parallel_ranges(context, threads, outer, longest, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      const Element* from = x + i * length * inner;
      Element* to = out + i * count * inner;
      if (inner == 1) {
        for (size_t j = 0; j < count; ++j) to[j] = from[source(j)];
      } else if constexpr (std::is_same_v<Element, float>) {
        for (size_t j = 0; j < count; ++j)
          copy_floats(from + source(j) * inner, inner, to + j * inner);
      } else {
        for (size_t j = 0; j < count; ++j)
          std::copy_n(from + source(j) * inner, inner, to + j * inner);
      }
    }
  });
}

template void take(const Context&, const float*, size_t, size_t, size_t, const int32_t*, size_t,
                   float*);
template void take(const Context&, const Half*, size_t, size_t, size_t, const int32_t*, size_t,
                   Half*);
template void take(const Context&, const uint8_t*, size_t, size_t, size_t, const int32_t*, size_t,
                   uint8_t*);

}  // namespace neonrpc
