// Cuts an integer convolution into blocks of pixels, and finds what each of those reads.
#include "kernels/conv2d/unfold.h"
#include "kernels/integer/tiles.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kWorkBetweenStops = 1 << 24;
constexpr bool kConverts = !std::is_same_v<PairedDots::Factor, int8_t>;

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
  const bool may_skip = blocking.is_in_place && has_border_sums(conv.depth());
  const Patches<int8_t> levels{reinterpret_cast<const int8_t**>(room), count, blocking.segments,
                               blocking.length / blocking.segments,
                               may_skip ? find_borders(conv.windows, first, count) : Borders{}};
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
    for (size_t segment = 0; segment < levels.segments; ++segment) {
      convert_runs(levels.starts + segment * count, count, levels.length, Dots::kOffset,
                   rows.from(0, segment * levels.length));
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
        operands.weights + index * product_panel_bytes(conv.depth()));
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
