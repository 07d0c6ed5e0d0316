// Lays a horizontal table out for vectors.
#pragma once

#include <vector>

#include "kernels/interpolate.h"
#include "runtime/scratch.h"

namespace neonrpc {

// From [pixel][tap] to [vector][tap][lane], where a row's lanes run over pixels and then channels.
// `value(entry, channel)` gives an item. Lanes past the row's end repeat its last element.
template <size_t kPerVector, class Value>
auto spread_over_lanes(size_t pixels, size_t channels, size_t taps, Value value) {
  const size_t count = pixels * channels, padded = round_up(count, kPerVector);
  std::vector<decltype(value(0, 0))> table(padded * taps);
  for (size_t tap = 0; tap < taps; ++tap) {
    auto* lanes = &table[tap * kPerVector];
    const auto place = [&](size_t i) {
      return i / kPerVector * kPerVector * taps + i % kPerVector;
    };
    for (size_t pixel = 0, i = 0; pixel < pixels; ++pixel) {
      for (size_t channel = 0; channel < channels; ++channel) {
        lanes[place(i++)] = value(pixel * taps + tap, channel);
      }
    }
    for (size_t i = count; i < padded; ++i) lanes[place(i)] = lanes[place(count - 1)];
  }
  return table;
}

template <class Table>
Table make_column_gather(const Resize& resize, const Taps& taps, bool in_pairs = false) {
  const auto source = [sources = taps.source.data(), channels = resize.channels](size_t entry,
                                                                                 size_t channel) {
    return uint32_t(sources[entry] * channels + channel);
  };
  return Table(spread_over_lanes<Table::kPerVector>(resize.horizontal.out, resize.channels,
                                                    taps.width, source),
               resize.horizontal.in * resize.channels, in_pairs);
}

}  // namespace neonrpc
