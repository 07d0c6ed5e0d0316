// With zero points p and q, the sum of (x - p)(w - q) is that of x w, less p times the sum of w -
// q, less q times the sum of x. The second is known from the packing, and the third is usually 0.
#include "kernels/conv2d/unfold.h"
#include "kernels/integer/patches.h"
#include "kernels/integer/results.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kWorkBetweenStops = 1 << 24;
constexpr bool kConverts = !std::is_same_v<PairedDots::Factor, int8_t>;

struct Panel {
  const PanelHead& head;
  int x_zero;
  const int32_t* pixel_sums;  // null unless the weights have zero points
  const PanelResults& results;
  int16_t* room;  // for its weights, where the factors are that wide
};

// The row of a kernel that meets only padding. Its products are known, and so are not computed.
enum class Skip { kTop, kBottom, kNone };

// Pixels `begin` to `end`, by the first kVectors of the panel.
template <class Dots, size_t kRows, size_t kVectors, class Weight>
[[gnu::noinline]] void multiply_tiles(const Patches<typename Dots::Factor>& patches,
                                      const Panel& panel, const Weight* all, size_t begin,
                                      size_t end, Skip skip) {
  const int padding = panel.x_zero + Dots::kOffset;
  typename Dots::Sums first[kVectors];
  NEONRPC_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    U32 sums = U32(panel.results.first_sums(panel.head, v, padding));
    if (skip != Skip::kNone) {
      sums += load<U32>(panel.head.border_sums[size_t(skip)] + v * kLanes) * uint32_t(padding);
    }
    first[v] = Dots::start(I32(sums));
  }
  const size_t skipped = skip == Skip::kNone ? 0 : patches.segments / 3;
  const size_t first_segment = skip == Skip::kTop ? skipped : 0, kept = patches.segments - skipped;
  const auto* const* all_starts = patches.starts + first_segment * patches.pixels;
  all += first_segment * patches.length * kLevels;
  for (size_t pixel = begin; pixel != end; pixel += kRows) {
    typename Dots::Sums sums[kRows][kVectors];
    NEONRPC_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      const auto* own = afresh(first);
      NEONRPC_UNROLL
      for (size_t v = 0; v < kVectors; ++v) sums[row][v] = own[v];
    }
    const Weight* weights = all;
    const auto* const* starts = all_starts + pixel;
    size_t segments = kept;
    do {
      const typename Dots::Factor* x[kRows];
      NEONRPC_UNROLL
      for (size_t row = 0; row < kRows; ++row) x[row] = starts[row];
      size_t k = 0;
      do {
        NEONRPC_UNROLL
        for (size_t step = 0; step < kDepthStep; step += Dots::kStep) {
          typename Dots::Factors factors[kRows];
          NEONRPC_UNROLL
          for (size_t row = 0; row < kRows; ++row) factors[row] = Dots::factors(x[row] + k + step);
          NEONRPC_UNROLL
          for (size_t v = 0; v < kVectors; ++v) {
            const auto w = Dots::weights(weights + step * kLevels + v * kLanes * Dots::kGroup);
            NEONRPC_UNROLL
            for (size_t row = 0; row < kRows; ++row) Dots::add(sums[row][v], w, factors[row]);
          }
        }
        weights += kDepthStep * kLevels;
      } while ((k += kDepthStep) != patches.length);
      starts += patches.pixels;
    } while (--segments > 0);

    I32 totals[kRows][kVectors];
    NEONRPC_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      NEONRPC_UNROLL
      for (size_t v = 0; v < kVectors; ++v) totals[row][v] = Dots::total(sums[row][v]);
    }
    if (panel.pixel_sums) {
      NEONRPC_UNROLL
      for (size_t row = 0; row < kRows; ++row) {
        NEONRPC_UNROLL
        for (size_t v = 0; v < kVectors; ++v) {
          const U32 zeros = load<U32>(panel.head.zeros + v * kLanes);
          totals[row][v] =
              I32(U32(totals[row][v]) - zeros * uint32_t(panel.pixel_sums[pixel + row]));
        }
      }
    }
    panel.results.write(pixel, totals);
  }
}

template <class Dots, size_t kVectors>
void multiply_down(const Patches<typename Dots::Factor>& patches, const Panel& panel) {
  constexpr size_t kRows = Dots::kRows;
  constexpr bool kWidens = sizeof(typename Dots::Factor) > 1;
  const int8_t* weights = panel.head.weights();
  if (kWidens && patches.pixels >= kRows) {
    convert_levels(weights, patches.segments * patches.length * kLevels, 0, panel.room);
  }
  const auto multiply = [&](size_t begin, size_t end, Skip skip) __attribute__((always_inline)) {
    const size_t whole = end - (end - begin) % kRows;
    if (whole < end) multiply_tiles<Dots, 1, kVectors>(patches, panel, weights, whole, end, skip);
    if (whole == begin) return;
    if constexpr (kWidens) {
      multiply_tiles<Dots, kRows, kVectors>(patches, panel, panel.room, begin, whole, skip);
    } else {
      multiply_tiles<Dots, kRows, kVectors>(patches, panel, weights, begin, whole, skip);
    }
  };
  // A border gets whole tiles, and those pixels that would be left over anyway.
  size_t left_over = patches.pixels % kRows;
  const auto share = [&](size_t pixels) {
    const size_t single = std::min(left_over, pixels % kRows);
    left_over -= single;
    return pixels - pixels % kRows + single;
  };
  const size_t top = share(patches.borders.top);
  const size_t bottom = patches.pixels - share(patches.borders.bottom);
  if (top > 0) multiply(0, top, Skip::kTop);
  multiply(top, bottom, Skip::kNone);
  if (bottom < patches.pixels) multiply(bottom, patches.pixels, Skip::kBottom);
}

template <class Dots>
void multiply_panel(const Patches<typename Dots::Factor>& patches, const Panel& panel,
                    size_t columns) {
  constexpr size_t kHalf = divide_up(kLevelVectors, 2);
  (columns > kHalf * kLanes ? multiply_down<Dots, kLevelVectors>
                            : multiply_down<Dots, kHalf>)(patches, panel);
}

// How the pixels are cut into blocks, and where in its scratch a thread keeps what it needs for
// one.
struct Blocking {
  size_t channels, length, pixels;
  bool is_in_place;  // else the patches are copied, and padded to whole steps
  size_t segments, padding, unfolded, converted, widened, sums, spare, end;

  explicit Blocking(const IntegerConv& conv)
      : channels(conv.windows.channels / conv.groups),
        length(round_up(conv.depth(), kDepthStep)),
        is_in_place(channels % kDepthStep == 0),
        segments(is_in_place ? conv.windows.taps() : 1) {
    // Every block reads all the weights, so heavy ones are worth more pixels than the cache holds.
    const bool is_heavy = length * conv.outputs > processor.second_cache / 2;
    const size_t usual =
        is_heavy ? 400 : std::clamp<size_t>(processor.first_cache / length, 40, 160);
    const size_t most = std::clamp<size_t>((1 << 20) / length, 1, usual);
    pixels = std::min(round_up(even_part(conv.windows.pixels(), most), most < 40 ? 1 : 40),
                      conv.windows.pixels());
    const auto after = [](size_t start, size_t bytes) {
      return start + round_up(bytes, kCacheLine);
    };
    padding = after(0, segments * pixels * sizeof(void*));
    unfolded = after(padding, channels);
    converted = after(unfolded, is_in_place ? 0 : pixels * length);
    widened = after(converted, kConverts ? pixels * length * sizeof(int16_t) : 0);
    sums = after(widened, kConverts ? kLevels * length * sizeof(int16_t) : 0);
    spare = after(sums, pixels * sizeof(int32_t));
    end = after(spare, PanelResults::spare_bytes(pixels));
  }
};

template <class Dots, class Factor = typename Dots::Factor>
Patches<Factor> find_patches(const IntegerConv& conv, const Blocking& blocking, const int8_t* x,
                             int8_t zero, size_t first, size_t count, int8_t* room) {
  const Patches<int8_t> levels{
      reinterpret_cast<const int8_t**>(room), count, blocking.segments,
      blocking.length / blocking.segments,
      blocking.is_in_place ? find_borders(conv.windows, first, count) : Borders{}};
  if (blocking.is_in_place) {
    fill_bytes(zero, blocking.channels, room + blocking.padding);
    point_at_taps(conv.windows, x, room + blocking.padding, first, count, levels.starts);
  } else {
    const Rows<int8_t> rows{room + blocking.unfolded, blocking.length};
    unfold(conv.windows, blocking.channels, x, zero, first, count, rows);
    point_at_rows(rows.data, rows.stride, count, levels.starts);
  }
  if constexpr (std::is_same_v<Factor, int8_t>) {
    return levels;
  } else {
    const Rows<Factor> rows{reinterpret_cast<Factor*>(room + blocking.converted), blocking.length};
    for (size_t pixel = 0; pixel < count; ++pixel) {
      for (size_t segment = 0; segment < levels.segments; ++segment) {
        convert_levels(levels.starts[segment * count + pixel], levels.length, Dots::kOffset,
                       rows[pixel] + segment * levels.length);
      }
    }
    // Without a row to skip, one long segment is quicker.
    const size_t segments = levels.borders.top + levels.borders.bottom > 0 ? 3 : 1;
    const Patches<Factor> converted{reinterpret_cast<const Factor**>(room), count, segments,
                                    rows.stride / segments, levels.borders};
    for (size_t i = 0; i < segments; ++i) {
      point_at_rows(rows.data + i * converted.length, rows.stride, count,
                    converted.starts + i * count);
    }
    return converted;
  }
}

// Of all the groups' panels.
struct Panels {
  size_t begin, end;
};

template <class NarrowDots, class AnyDots>
void run_block(const Context& context, const IntegerConv& conv, const Blocking& blocking,
               const IntegerOperands& operands, size_t first, size_t count, Panels panels,
               int8_t* room) {
  const size_t columns = conv.outputs / conv.groups, in_group = divide_up(columns, kLevels);
  const auto column_of = [&](size_t panel) {
    return panel / in_group * columns + panel % in_group * kLevels;
  };
  Patches<typename AnyDots::Factor> patches{};
  int32_t* pixel_sums = nullptr;
  for (size_t index = panels.begin, work = 0; index < panels.end; ++index) {
    if ((work += count * blocking.length * kLevels) > kWorkBetweenStops) {
      context.stop_if_cancelled();
      work = 0;
    }
    if (index == panels.begin || index % in_group == 0) {
      const int8_t* x = operands.x + index / in_group * blocking.channels;
      patches = find_patches<AnyDots>(conv, blocking, x, operands.x_zero, first, count, room);
      pixel_sums = nullptr;
    }
    const auto& head = *reinterpret_cast<const PanelHead*>(
        operands.weights + index * product_panel_bytes(blocking.length));
    if (head.has_zeros && !pixel_sums) {
      pixel_sums = reinterpret_cast<int32_t*>(room + blocking.sums);
      patches.add_up(conv.depth(), pixel_sums);
    }
    const size_t width = std::min(kLevels, columns - index % in_group * kLevels);
    const PanelResults results(conv, operands, first, column_of(index), width,
                               reinterpret_cast<std::byte*>(room + blocking.spare));
    (head.is_narrow
         ? multiply_panel<NarrowDots>
         : multiply_panel<AnyDots>)(patches,
                                    {head, operands.x_zero, head.has_zeros ? pixel_sums : nullptr,
                                     results, reinterpret_cast<int16_t*>(room + blocking.widened)},
                                    width);
    results.deliver(count);
  }
  const size_t column = column_of(panels.begin);
  finish_block(conv, operands, first, count, column, column_of(panels.end) - column);
}

}  // namespace

ScratchSize IntegerConv::scratch_size() const { return {0, Blocking(*this).end}; }

void IntegerConv::run(const Context& context, const IntegerOperands& operands,
                      Scratch scratch) const {
  const Blocking blocking(*this);
  const size_t pixels = windows.pixels();
  const size_t panels = groups * divide_up(outputs / groups, kLevels);
  const size_t threads =
      threads_for(context, (pixels + 2.0) * (blocking.length + 32) * outputs / 2);
  const bool is_light = blocking.length * outputs <= processor.second_cache / 4;
  const size_t block = is_light && pixels >= 40 * threads
                           ? even_for_threads(pixels, blocking.pixels, threads)
                           : blocking.pixels;
  const size_t blocks = divide_up(pixels, block);
  // With few blocks the threads share out the panels, so each weight is still read once.
  const bool by_block = blocks % threads == 0 || blocks >= 4 * threads;
  const size_t width = by_block ? panels : divide_up(panels, threads);
  const auto run = has_dot_product() ? run_block<FastestDots, FastestDots>
                                     : run_block<PairedDots, FullRangeDots>;
  parallel_for(context, threads, blocks * divide_up(panels, width),
               [&](size_t task, size_t worker) {
                 const size_t first = task % blocks * block, panel = task / blocks * width;
                 run(context, *this, blocking, operands, first, std::min(block, pixels - first),
                     {panel, std::min(panel + width, panels)}, scratch.of<int8_t>(worker));
               });
}

}  // namespace neonrpc
