// Picks elements out of a row by table lookups, which replace a scalar load for each lane.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "runtime/scratch.h"
#include "simd/simd.h"

namespace neonrpc {

// Rows that share a pass over a table, so that each entry is loaded once for all of them.
inline constexpr int kGatherRows = 4;

// For each of `count` outputs and each of its taps, one element of a row. Outputs are grouped in
// vectors, and entry (vector * taps + tap) yields one vector. An element that is narrower than its
// lane is repeated across the lane.
template <class Element, class Lane = Element>
class Gather {
 public:
  static constexpr size_t kPerVector = simd::kBytes / sizeof(Lane);

  // `sources` holds the element indices as [vector][tap][lane], for whole vectors. With
  // `in_pairs`, entries 2i and 2i + 1 share their windows, and so their loads.
  Gather(std::vector<uint32_t> sources, size_t row_length, bool in_pairs = false)
      : sources_(std::move(sources)) {
    const size_t groups = sources_.size() / kPerGroup;
    windows_.resize(groups);
    size_t reach = 0;
    for (size_t group = 0; group < groups; ++group) {
      uint32_t low = UINT32_MAX, high = 0;
      for (size_t own : {group, group ^ (in_pairs * simd::kBytes / kGroup)}) {
        for (size_t i = own * kPerGroup; i < (own + 1) * kPerGroup; ++i) {
          low = std::min(low, sources_[i]);
          high = std::max(high, sources_[i]);
        }
      }
      windows_[group] = low * sizeof(Element);
      reach = std::max(reach, (high - low + 1) * sizeof(Element));
    }
    const size_t width = (reach + kGroup - 1) / kGroup, row_bytes = row_length * sizeof(Element);
    if (width > 4 || width * Narrowest::kShortestRow > row_bytes || row_bytes > UINT32_MAX) return;

    width_ = int(width);
    window_bytes_ = std::min(width * kGroup, row_bytes);
    indices_.resize(sources_.size());
    constexpr Bytes kSpread = Bytes(0x01010101u),
                    kOrder = sizeof(Element) == 4 ? Bytes(0x03020100u) : 0;
    for (size_t group = 0; group < groups; ++group) {
      // A window that would pass the end of the row slides back.
      const uint32_t window = std::min(windows_[group], uint32_t(row_bytes - window_bytes_));
      windows_[group] = window;
      for (size_t i = group * kPerGroup; i < (group + 1) * kPerGroup; ++i) {
        indices_[i] = Bytes((sources_[i] * sizeof(Element) - window) * kSpread + kOrder);
      }
    }
    sources_ = std::vector<uint32_t>();
  }

  bool is_costly() const { return width_ == 0 || (width_ > 1 && kGroup == 16); }

  // Calls body(entry), where entry(i) is a function from a row's bytes to the vector of entry i.
  // entry(i, j) is the same, through the windows that it shares with entry j.
  template <class Body>
  void dispatch(Body body) const {
    switch (width_) {
      case 1:
        return body(lookups<1>());
      case 2:
        return body(lookups<2>());
      case 3:
        return body(lookups<3>());
      case 4:
        return body(lookups<4>());
      default:
        return body([sources = sources_.data()](size_t i, auto...) {
          return Scattered{sources + i * kPerVector};
        });
    }
  }

 private:
  using Bytes = std::conditional_t<sizeof(Lane) == 4, uint32_t, uint8_t>;
  using Narrowest = simd::Lookup<Element, 1>;
  static constexpr size_t kGroup = Narrowest::kGroup, kPerGroup = kGroup / sizeof(Lane);

  // For sources too far apart for a window.
  struct Scattered {
    const uint32_t* sources;

    simd::U8 operator()(const uint8_t* row) const {
      std::conditional_t<sizeof(Lane) == 4, simd::U32, simd::U8> lanes{};
      NEONRPC_UNROLL
      for (size_t i = 0; i < kPerVector; ++i) {
        Bytes value = 0;
        std::memcpy(&value, row + size_t(sources[i]) * sizeof(Element), sizeof(Element));
        lanes[i] = value;
      }
      if constexpr (sizeof(Element) < sizeof(Lane)) lanes *= 0x01010101u;
      return simd::U8(lanes);
    }
  };

  template <int kWidth>
  auto lookups() const {
    return [windows = windows_.data(), window_bytes = window_bytes_,
            indices = reinterpret_cast<const uint8_t*>(indices_.data())](size_t i, auto... other) {
      const size_t owners[] = {other..., i};
      return simd::Lookup<Element, kWidth>(windows + owners[0] * (simd::kBytes / kGroup),
                                           indices + i * simd::kBytes, window_bytes);
    };
  }

  std::vector<uint32_t> sources_, windows_;
  std::vector<Bytes> indices_;
  size_t window_bytes_ = 0;
  int width_ = 0;
};

// Gathers `count` elements from a row with a one-tap table, into each of `targets`. It fills a
// cache line at a time, in order, which is how memory takes writes fastest.
template <class Entry, class Element, class... Targets>
NEONRPC_INLINE void gather_row(Entry entry, size_t count, const Element* row, Targets*... targets) {
  constexpr size_t kStep = Gather<Element>::kPerVector, kPerLine = kCacheLine / simd::kBytes;
  const uint8_t* bytes = reinterpret_cast<const uint8_t*>(row);
  const size_t whole = count / kStep;
  size_t i = 0;
  for (; i != whole / kPerLine * kPerLine; i += kPerLine) {
    simd::U8 line[kPerLine];
    NEONRPC_UNROLL
    for (size_t v = 0; v < kPerLine; ++v) line[v] = entry(i + v)(bytes);
    const auto write = [&](Element* to) __attribute__((always_inline)) {
      NEONRPC_UNROLL
      for (size_t v = 0; v < kPerLine; ++v) simd::store(to + (i + v) * kStep, line[v]);
    };
    (write(targets), ...);
  }
  if (i * kStep == count) return;
  for (; i < whole; ++i) {
    const simd::U8 picked = entry(i)(bytes);
    (simd::store(targets + i * kStep, picked), ...);
  }
  if (count % kStep > 0) {
    const simd::U8 picked = entry(i)(bytes);
    (simd::store_first(targets + i * kStep, picked, count % kStep), ...);
  }
}

}  // namespace neonrpc
