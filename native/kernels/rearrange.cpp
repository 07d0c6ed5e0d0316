#include "kernels/rearrange.h"

#include "kernels/gather.h"
#include "runtime/buffer.h"
#include "runtime/thread_pool.h"
#include "simd/levels.h"

namespace neonrpc {
namespace {

using namespace simd;

// Drops axes of one element and joins neighbours that are one run in memory.
std::vector<StridedAxis> merged(const std::vector<StridedAxis>& axes) {
  std::vector<StridedAxis> result;
  for (const StridedAxis& axis : axes) {
    if (axis.extent == 1) continue;
    if (!result.empty() && result.back().stride == axis.extent * axis.stride) {
      result.back() = {result.back().extent * axis.extent, axis.stride};
    } else {
      result.push_back(axis);
    }
  }
  if (result.empty()) result.push_back({1, 1});
  return result;
}

size_t offset_of(const std::vector<StridedAxis>& axes, size_t index) {
  size_t offset = 0;
  for (size_t i = axes.size(); i-- > 0; index /= axes[i].extent)
    offset += index % axes[i].extent * axes[i].stride;
  return offset;
}

template <class Element>
void copy_elements(const Context& context, const Element* from, std::vector<StridedAxis> axes,
                   Element* out) {
  size_t count = 1;
  for (const StridedAxis& axis : axes) count *= axis.extent;
  if (count == 0) return;
  axes = merged(axes);
  const StridedAxis inner = axes.back();
  axes.pop_back();
  const size_t rows = count / inner.extent, threads = threads_for(context, 8.0 * count);
  const size_t longest = (1 << 18) / inner.extent;
  if (inner.stride == 1) {
    return parallel_ranges(context, threads, rows, longest, [&](size_t begin, size_t end) {
      for (size_t row = begin; row < end; ++row) {
        std::copy_n(from + offset_of(axes, row), inner.extent, out + row * inner.extent);
      }
    });
  }

  // One short table serves every piece of every row; a row's last piece overlaps the one before.
  const size_t piece =
      std::clamp<size_t>(UINT32_MAX / 4 / inner.stride, 1, std::min<size_t>(inner.extent, 256));
  std::vector<uint32_t> sources(round_up(piece, Gather<Element>::kPerVector));
  for (size_t i = 0; i < sources.size(); ++i)
    sources[i] = uint32_t(std::min(i, piece - 1) * inner.stride);
  const Gather<Element> gather(std::move(sources), (piece - 1) * inner.stride + 1);
  parallel_ranges(context, threads, rows, longest, [&](size_t begin, size_t end) {
    for (size_t row = begin; row < end; ++row) {
      const Element* in = from + offset_of(axes, row);
      for (size_t next = 0; next < inner.extent; next += piece) {
        const size_t start = std::min(next, inner.extent - piece);
        gather.dispatch([&](auto entry) {
          gather_row(entry, piece, in + start * inner.stride, out + row * inner.extent + start);
        });
      }
    }
  });
}

}  // namespace

void copy_view(const Context& context, const float* from, std::vector<StridedAxis> axes,
               float* out) {
  copy_elements(context, from, std::move(axes), out);
}

void copy_view(const Context& context, const uint8_t* from, std::vector<StridedAxis> axes,
               uint8_t* out) {
  copy_elements(context, from, std::move(axes), out);
}

void to_floats(const uint8_t* from, size_t count, float* out) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, to_float(load_levels(from + i, kLanes)));
  if (i < count) store_first(out + i, to_float(load_levels(from + i, count - i)), count - i);
}

}  // namespace neonrpc
