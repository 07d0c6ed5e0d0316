#pragma once

#include "kernels/gather.h"
#include "kernels/interpolate/columns.h"
#include "runtime/thread_pool.h"

namespace neonrpc {

// With two copies, a gathered row is also written to the next output row if that repeats it.
template <int kCopies, class Pixel>
class Nearest final : public Resizer<Pixel> {
 public:
  Nearest(const Context& context, const Resize& resize)
      : resize_(resize),
        gather_(make_column_gather<Gather<Pixel>>(
            resize, make_taps(context, resize.horizontal, resize.rules))) {
    const std::vector<uint32_t> source = make_taps(context, resize.vertical, resize.rules).source;
    const std::vector<uint32_t> columns =
        make_taps(context, resize.horizontal, resize.rules).source;
    doubles_ = sizeof(Pixel) == 4 && resize.channels == 1 &&
               columns.size() == 2 * resize.horizontal.in && resize.horizontal.in >= simd::kLanes;
    for (size_t i = 0; i < columns.size(); ++i) doubles_ &= columns[i] == i / 2;
    moves_.reserve(source.size());
    for (size_t y = 0; y < source.size(); ++y) {
      Move& move = moves_.emplace_back(Move{source[y] * resize.in_row(), {y * resize.out_row()}});
      if (kCopies == 2 && y + 1 < source.size() && source[y + 1] == source[y]) ++y;
      move.to[kCopies - 1] = y * resize.out_row();
    }
  }

  void run(const Context& context, const Pixel* x, Pixel* out, Scratch) const override {
    const size_t moves = moves_.size(), planes = resize_.planes;
    const size_t in_plane = resize_.vertical.in * resize_.in_row();
    const size_t out_plane = resize_.vertical.out * resize_.out_row();
    const auto band = [&](size_t begin, size_t end) {
      for (size_t plane = begin / moves; plane * moves < end; ++plane) {
        const size_t top = plane * moves;
        const auto move = [&](auto entry) {
          run_moves(entry, x + plane * in_plane, std::max(begin, top) - top,
                    std::min(moves, end - top), out + plane * out_plane);
        };
        doubles_ ? move(Doubling{}) : gather_.dispatch(move);
      }
    };
    const size_t threads = threads_for(context, 1.5 * sizeof(Pixel) * planes * out_plane);
    parallel_ranges(context, threads, planes * moves, (1 << 18) / resize_.out_row(), band);
  }

 private:
  struct Move {
    size_t from, to[kCopies];
  };

  struct Doubling {};

  template <class... Targets>
  NEONRPC_INLINE static void copy_row(Doubling, size_t count, const Pixel* row,
                                      Targets*... targets) {
    using namespace simd;
    const auto vector = [&](size_t i) __attribute__((always_inline)) {
      const F32 values = load(row + i), low = twice_low(values), high = twice_high(values);
      ((store(targets + 2 * i, low), store(targets + 2 * i + kLanes, high)), ...);
    };
    const size_t last = count / 2 - kLanes;  // which overlaps the one before
    for (size_t i = 0; i < last; i += kLanes) vector(i);
    vector(last);
  }

  template <class Entry, class... Targets>
  NEONRPC_INLINE static void copy_row(Entry entry, size_t count, const Pixel* row,
                                      Targets*... targets) {
    gather_row(entry, count, row, targets...);
  }

  template <class Entry>
  [[gnu::noinline]] void run_moves(Entry entry, const Pixel* from, size_t first, size_t last,
                                   Pixel* to) const {
    const size_t count = resize_.out_row();
    for (const Move *move = &moves_[first], *end = moves_.data() + last; move != end; ++move) {
      if constexpr (kCopies == 2) {
        copy_row(entry, count, from + move->from, to + move->to[0], to + move->to[1]);
      } else {
        copy_row(entry, count, from + move->from, to + move->to[0]);
      }
    }
  }

  Resize resize_;
  Gather<Pixel> gather_;
  std::vector<Move> moves_;
  bool doubles_;  // each float of a row is written twice, which needs no table
};

}  // namespace neonrpc
