// These are plain loops, which the build has the compiler turn into vector code.
#include "kernels/integer/panels.h"

namespace neonrpc {
namespace {

using namespace simd;

int32_t sum_of(const int8_t* weights, size_t count) {
  uint32_t sum = 0;
  for (size_t k = 0; k < count; ++k) sum += weights[k];
  return int32_t(sum);
}

// Fills in one column of the head, and gives the least and the greatest of its weights.
std::pair<int, int> describe(const int8_t* weights, size_t depth, int8_t zero, size_t column,
                             PanelHead& head) {
  uint32_t sum = 0;
  int8_t least = INT8_MAX, greatest = INT8_MIN;
  for (size_t k = 0; k < depth; ++k) {
    sum += weights[k];
    least = std::min(least, weights[k]);
    greatest = std::max(greatest, weights[k]);
  }
  head.sums[column] = int32_t(sum - uint32_t(depth) * zero);
  head.zeros[column] = zero;
  head.has_zeros |= zero != 0;
  return {least, greatest};
}

template <size_t kGroup>
void spread(const int8_t* column, size_t depth, int8_t* to) {
  size_t k = 0;
  for (; k + kGroup <= depth; k += kGroup) std::memcpy(to + k * kLevels, column + k, kGroup);
  if (k < depth) std::memcpy(to + k * kLevels, column + k, depth - k);
}

void pack_product(const int8_t* weights, const int8_t* zeros, size_t columns, size_t depth,
                  PanelHead& head) {
  int8_t* body = reinterpret_cast<int8_t*>(&head + 1);
  for (size_t column = 0; column < columns; ++column, weights += depth) {
    head.is_narrow &= describe(weights, depth, zeros[column], column, head).first > INT8_MIN;
    if (has_border_sums(depth)) {
      auto& sums = *reinterpret_cast<BorderSums*>(body + depth * kLevels);
      sums.rows[0][column] = sum_of(weights, depth / 3);
      sums.rows[1][column] = sum_of(weights + depth / 3 * 2, depth / 3);
    }
    if (has_dot_product()) {
      spread<FastestDots::kGroup>(weights, depth, body + column * FastestDots::kGroup);
    } else {
      spread<PairedDots::kGroup>(weights, depth, body + column * PairedDots::kGroup);
    }
  }
}

template <class Taps, class Weight = typename Taps::Weight>
void write_taps(const int8_t* weights, size_t channels, size_t taps, PanelHead& head) {
  Weight* body = reinterpret_cast<Weight*>(&head + 1);
  const size_t interleaved = Taps::kIsInterleaved ? taps - taps % Taps::kGroup : 0;
  for (size_t tap = 0; tap < taps; ++tap) {
    const size_t group = tap < interleaved ? Taps::kGroup : 1;
    Weight* to = body + (tap - tap % group) * kLevels + tap % group;
    for (size_t c = 0; c < channels; ++c)
      to[c * group] = Weight(weights[c * taps + tap] - head.zeros[c]);
  }
}

void pack_depthwise(const int8_t* weights, const int8_t* zeros, size_t channels, size_t taps,
                    PanelHead& head) {
  for (size_t c = 0; c < channels; ++c) {
    const auto [least, greatest] = describe(weights + c * taps, taps, zeros[c], c, head);
    head.is_narrow &= zeros[c] - least <= INT8_MAX && greatest - zeros[c] <= INT8_MAX;
  }
  with_taps(head, [&](auto way) { write_taps<decltype(way)>(weights, channels, taps, head); });
}

}  // namespace

size_t IntegerPacking::bytes() const {
  if (is_depthwise) return divide_up(outputs, kLevels) * depthwise_panel_bytes(depth);
  return groups * divide_up(outputs / groups, kLevels) * product_panel_bytes(depth);
}

void IntegerPacking::run(const Context& context, const int8_t* weights, const int8_t* zeros,
                         int8_t* out) const {
  const size_t columns = is_depthwise ? outputs : outputs / groups;
  const size_t panel_bytes = (is_depthwise ? depthwise_panel_bytes : product_panel_bytes)(depth);
  for (size_t start = 0; start < outputs; start += columns) {
    for (size_t panel = 0; panel < divide_up(columns, kLevels); ++panel, out += panel_bytes) {
      context.stop_if_cancelled();
      std::memset(out, 0, panel_bytes);
      PanelHead& head = *reinterpret_cast<PanelHead*>(out);
      head.is_narrow = true;
      const size_t first = is_depthwise ? first_channel(panel, columns) : panel * kLevels;
      (is_depthwise ? pack_depthwise : pack_product)(
          weights + (start + first) * depth, zeros + start + first,
          std::min(kLevels, columns - first), depth, head);
    }
  }
}

}  // namespace neonrpc
