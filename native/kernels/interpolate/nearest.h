#pragma once

#include "kernels/gather.h"
#include "kernels/interpolate/columns.h"
#include "runtime/thread_pool.h"

namespace neonrpc {

// With two copies, a gathered row is also written to the next output row if that repeats it.
template <int kCopies, class Pixel>
void resize_nearest(const Context& context, const Resize& resize, const Pixel* x, Pixel* out) {
  const size_t in_row = resize.horizontal.in * resize.channels;
  const size_t out_row = resize.horizontal.out * resize.channels;
  const auto gather =
      make_column_gather<Gather<Pixel>>(resize, make_taps(resize.horizontal, resize.rules));

  struct Move {
    size_t from, to[kCopies];
  };
  const std::vector<uint32_t> source = make_taps(resize.vertical, resize.rules).source;
  std::vector<Move> moves;
  moves.reserve(source.size() + kGatherRows);
  for (size_t y = 0; y < source.size(); ++y) {
    Move& move = moves.emplace_back(Move{source[y] * in_row, {y * out_row}});
    if (kCopies == 2 && y + 1 < source.size() && source[y + 1] == source[y]) ++y;
    move.to[kCopies - 1] = y * out_row;
  }
  while (moves.size() % kGatherRows != 0) moves.push_back(moves.back());

  const size_t groups = moves.size() / kGatherRows;
  const size_t threads =
      threads_for(context, 1.5 * sizeof(Pixel) * resize.planes * source.size() * out_row);
  parallel_ranges(context, threads, resize.planes * groups, (1 << 18) / out_row,
                  [&](size_t begin, size_t end) {
                    gather.dispatch([&](auto entry) {
                      for (size_t plane = begin / groups; plane * groups < end; ++plane) {
                        const Pixel* from = x + plane * resize.vertical.in * in_row;
                        Pixel* to = out + plane * resize.vertical.out * out_row;
                        const size_t last = std::min(groups, end - plane * groups);
                        for (size_t group = std::max(begin, plane * groups) - plane * groups;
                             group < last; ++group) {
                          const Pixel* rows[kGatherRows];
                          Pixel* targets[kGatherRows][kCopies];
                          NEONRPC_UNROLL
                          for (int i = 0; i < kGatherRows; ++i) {
                            const Move& move = moves[group * kGatherRows + i];
                            rows[i] = from + move.from;
                            for (int copy = 0; copy < kCopies; ++copy)
                              targets[i][copy] = to + move.to[copy];
                          }
                          gather_rows<kCopies, Pixel>(entry, out_row, rows, targets);
                        }
                      }
                    });
                  });
}

}  // namespace neonrpc
