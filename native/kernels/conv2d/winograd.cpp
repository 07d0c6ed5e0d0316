// A block of tiles goes through every stage while it is in the cache: transformed, multiplied and
// transformed back.
//
// Where tiles overhang the image, the positions that reach only their outermost outputs are not
// multiplied. So with an overhang on both sides, 14 outputs take 22 positions, and not 24.
//
// The transforms spread a NaN or an infinity over a tile, and never make one finite. So a row of
// tiles whose results are finite is right, and any other is summed again directly.
#include <algorithm>
#include <atomic>
#include <memory>

#include "kernels/conv2d/winograd_kinds.h"
#include "kernels/conv2d/winograd_tile.h"
#include "runtime/float_mode.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;
using Range = Sweep::Range;

// The tiles along one axis.
struct Grid {
  size_t shift, tiles,
      spare;  // the overhang is `shift` outputs at the start, and `spare` at the end

  Grid(const Sweep& sweep, size_t tile, size_t shift)
      : shift(shift),
        tiles(divide_up(shift + sweep.out, tile)),
        spare(tiles * tile - shift - sweep.out) {}

  // Those of some tiles that need a position, counted from the first of them.
  template <class Algorithm>
  Range needing(Range some, size_t position) const {
    Range found{0, some.end - some.begin};
    if (position < Algorithm::kEnds && some.begin == 0 && shift > 0) ++found.begin;
    if (position >= Algorithm::kSide - Algorithm::kEnds && some.end == tiles && spare > 0)
      --found.end;
    return found;
  }
};

// How a convolution is cut into blocks, and the elements of scratch that one takes.
struct Blocking {
  Grid down, across;
  size_t channels, positions, height, width;

  explicit Blocking(const WinogradConv& conv)
      : down(conv.windows.down, conv.tile, conv.above),
        across(conv.windows.across, conv.tile, conv.before),
        channels(round_up(std::max(conv.windows.channels, conv.outputs), kPanel)) {
    const WinogradKind kind = conv.kind();
    const size_t side = (kind.tile - 1) * kind.stride + 3;
    positions = side * side;
    // Light weights stay in the cache beside a small block. Heavy ones are read again for each.
    const size_t weights =
        kind.matrices() * kind.matrix(conv.windows.channels, conv.outputs).floats();
    const bool is_light = weights * sizeof(float) <= 5 * processor.second_cache / 2;
    const size_t fitting = processor.second_cache / 2 / (positions * channels * size_of(conv.type));
    const size_t wanted = is_light ? std::clamp<size_t>(fitting, 16, 40) : 64;
    width = even_part(across.tiles, wanted);
    height = even_part(down.tiles, wanted / width);
  }

  // The odd cache line keeps the matrices out of each other's cache sets.
  size_t matrix_size() const { return (divide_up(height * width * channels, 32) | 1) * 32; }
};

// The order in which the positions lie and are multiplied: those that share weights are neighbours.
template <class Algorithm, size_t kSide = Algorithm::kSide>
constexpr std::array<uint8_t, kSide * kSide> order_of_positions() {
  std::array<uint8_t, kSide * kSide> order{};
  for (size_t matrix = 0, next = 0; next < order.size(); ++matrix) {
    for (size_t i = 0; i < order.size(); ++i) {
      const size_t row = Algorithm::weight_of(i / kSide), column = Algorithm::weight_of(i % kSide);
      if (row * (Algorithm::kTile + 2) + column == matrix) order[next++] = uint8_t(i);
    }
  }
  return order;
}

// What all the threads use. The first two are padded to whole panels.
template <class Real>
struct Shared {
  Real *zeros, *bias, *products;
  std::atomic<bool>* is_spoiled;  // of each row of tiles, in each image
};

template <class Algorithm, class Real>
class Block {
 public:
  Block(const WinogradConv& conv, const Blocking& blocking, const ConvOperandsOf<Real>& operands,
        const Shared<Real>& shared, Range rows, Range columns)
      : conv_(conv),
        blocking_(blocking),
        operands_(operands),
        shared_(shared),
        rows_(rows),
        columns_(columns) {
    for (size_t slot = 0; slot < kOrder.size(); ++slot) {
      offsets_[kOrder[slot] % kSide][kOrder[slot] / kSide] = slot * blocking.matrix_size();
    }
    for (size_t j = 0; j < kSide; ++j) needed_[j] = blocking.across.needing<Algorithm>(columns, j);
  }

  // With one thread, it has the scratch of `owner` to itself.
  void run(const Context& context, size_t threads, const Matrix& weights, Scratch scratch,
           size_t owner, std::atomic<bool>* is_spoiled) const {
    // On one thread each product overwrites the matrix that the one before it has finished with.
    const Rows<Real> own{scratch.of<Real>(owner) + blocking_.channels, blocking_.matrix_size()};
    Real *transformed = own[1], *products = threads == 1 ? own[0] : shared_.products;
    const size_t width = columns_.end - columns_.begin, tiles = (rows_.end - rows_.begin) * width;
    const auto each_run = [&](auto task) {
      parallel_ranges(context, threads, tiles, tiles, [&](size_t begin, size_t end, size_t worker) {
        for (size_t count; begin < end; begin += count) {
          count = std::min(end - begin, width - begin % width);
          task(begin / width, Range{begin % width, begin % width + count}, worker);
        }
      });
    };
    each_run([&](size_t row, Range columns, size_t) { read(row, columns, transformed); });
    const Context alone(context, 1);
    parallel_for(context, threads, kOrder.size(), [&](size_t slot) {
      multiply_position(alone, kOrder[slot] / kSide, kOrder[slot] % kSide, weights,
                        transformed + slot * own.stride, products + slot * own.stride);
    });
    each_run([&](size_t row, Range columns, size_t worker) {
      if (!write(row, columns, products, scratch.of<Real>(owner + worker)))
        is_spoiled[rows_.begin + row] = true;
    });
  }

 private:
  using Tile = WinogradTile<Algorithm, Real>;
  static constexpr size_t kTile = Tile::kTile, kSide = Tile::kSide;
  static constexpr auto kOrder = order_of_positions<Algorithm>();

  // Those of `count` places from `first` that are below `size`. `first` may wrap below zero.
  static Range within(size_t first, size_t count, size_t size) {
    const auto place = [&](size_t edge) {
      return size_t(std::clamp<ptrdiff_t>(edge - first, 0, count));
    };
    return {place(0), place(size)};
  }

  // The square of an image at `top` and `left`. Its columns outside the image are at `elsewhere`.
  template <size_t kCount, class Element>
  static auto square(Element* image, const ImageStrides& strides, size_t top, size_t height,
                     size_t left, size_t width, Element* elsewhere) {
    const auto [begin, end] = within(top, kCount, height);
    typename Tile::template Square<Element, kCount> found;
    found.begin = begin, found.end = end;
    const size_t corner = (top + begin) * strides.row + left * strides.pixel;
    NEONRPC_UNROLL
    for (size_t j = 0; j < kCount; ++j) {
      const bool is_inside = left + j < width && begin < end;
      found.columns[j] = is_inside ? image + (corner + j * strides.pixel) : elsewhere;
      found.steps[j] = is_inside ? strides.row : 0;
    }
    return found;
  }

  // Stands in for the last channels of a square, if they do not fill a panel.
  template <size_t kCount>
  struct Ragged {
    Real pixels[kCount][kCount][kPanel] = {};

    template <class Element>
    auto like(const typename Tile::template Square<Element, kCount>& real) {
      auto own = real;
      for (size_t j = 0; j < kCount; ++j) own.columns[j] = pixels[j][0], own.steps[j] = kPanel;
      return own;
    }
    template <class Square, class Visit>
    void each_pixel(const Square& real, size_t channel, Visit visit) {
      for (size_t j = 0; j < kCount; ++j) {
        for (size_t i = 0; i < real.end - real.begin; ++i) {
          visit(pixels[j][i], real.columns[j] + i * real.steps[j] + channel);
        }
      }
    }
  };

  typename Tile::Positions positions(size_t row, size_t column, Real* matrices) const {
    typename Tile::Positions found;
    found.offsets = offsets_;
    NEONRPC_UNROLL
    for (size_t j = 0; j < kSide; ++j) {
      const auto [begin, end] = needed_[j];
      const size_t place = (row * (end - begin) + column - begin) * blocking_.channels;
      found.columns[j] = column - begin < end - begin ? matrices + place : nullptr;
    }
    return found;
  }

  size_t top_of(size_t row) const { return (rows_.begin + row) * kTile - blocking_.down.shift; }
  size_t left_of(size_t column) const {
    return (columns_.begin + column) * kTile - blocking_.across.shift;
  }

  // Whether a panel's worth of the image follows each pixel of a square. The lanes past a pixel's
  // channels are never multiplied, so they may as well hold its neighbour's.
  bool has_room_after(size_t top, size_t left) const {
    const Windows& windows = conv_.windows;
    const size_t height = windows.down.in, width = windows.across.in;
    const bool is_dense =
        windows.x.pixel == windows.channels && windows.x.row == width * windows.channels;
    const size_t end = (std::min(top + kSide, height) - 1) * width + std::min(left + kSide, width);
    return is_dense && (height * width - end) * windows.channels >= kPanel;
  }

  void read(size_t row, Range columns, Real* matrices) const {
    const Windows& windows = conv_.windows;
    const size_t whole = windows.channels / kPanel * kPanel, rest = windows.channels - whole;
    for (size_t column = columns.begin; column < columns.end; ++column) {
      const size_t top = windows.down.source(top_of(row), 0);
      const size_t left = windows.across.source(left_of(column), 0);
      const auto x = square<kSide, const Real>(operands_.x, windows.x, top, windows.down.in, left,
                                               windows.across.in, shared_.zeros);
      const auto to = positions(row, column, matrices);
      const bool is_in_place = rest == 0 || has_room_after(top, left);
      Tile::transform_input(x, is_in_place ? windows.channels : whole, to, 0);
      if (is_in_place) continue;
      Ragged<kSide> ragged;
      ragged.each_pixel(x, whole,
                        [=](Real* own, const Real* real) { copy_floats(real, rest, own); });
      Tile::transform_input(ragged.template like<const Real>(x), kPanel, to, whole);
    }
  }

  void multiply_position(const Context& context, size_t i, size_t j, const Matrix& weights,
                         const Real* x, Real* out) const {
    const auto [begin, end] = blocking_.down.needing<Algorithm>(rows_, i);
    const size_t width = needed_[j].end - needed_[j].begin, stride = blocking_.channels;
    const size_t line = width * stride, height = rows_.end - rows_.begin;
    const bool carries = i == Algorithm::kCarrier && j == Algorithm::kCarrier;
    multiply(context,
             ProductOf<Real>{(end - begin) * width,
                             {x + begin * line, stride},
                             {carries ? shared_.bias : nullptr, 0},
                             {out + begin * line, stride}},
             weights[Algorithm::weight_of(i) * (kTile + 2) + Algorithm::weight_of(j)]);
    fill_bytes(0, begin * line * sizeof(Real), out);
    fill_bytes(0, (height - end) * line * sizeof(Real), out + end * line);
  }

  // False if a result is not finite. Outputs beyond the image go to `sink`.
  bool write(size_t row, Range columns, Real* matrices, Real* sink) const {
    const size_t height = conv_.windows.down.out, width = conv_.windows.across.out;
    const size_t outputs = conv_.outputs, whole = outputs / kPanel * kPanel, rest = outputs - whole;
    const ImageStrides strides{0, 1, width * outputs, outputs};
    const bool adds = operands_.residual && rest == 0,
               rectifies = conv_.activation.rectifies() && rest == 0;
    const Rectifier<Real> rectifier(rectifies ? conv_.activation.ceiling() : 0);
    const auto transform =
        adds ? Tile::template transform_output<true> : Tile::template transform_output<false>;
    bool is_finite = true;
    for (size_t column = columns.begin; column < columns.end; ++column) {
      const auto square_of = [&](auto* image, decltype(image) elsewhere) {
        return square<kTile>(image, strides, top_of(row), height, left_of(column), width,
                             elsewhere);
      };
      const auto out = square_of(operands_.out, sink);
      typename Tile::Residual residual;
      if (adds) residual = square_of(operands_.residual, shared_.zeros);
      const auto from = positions(row, column, matrices);
      is_finite &= transform(from, 0, whole, shared_.bias, residual, rectifier, out);
      if (rest == 0) continue;
      Ragged<kTile> ragged;
      is_finite &= transform(from, whole, kPanel, shared_.bias, residual, rectifier,
                             ragged.template like<Real>(out));
      ragged.each_pixel(out, whole,
                        [=](const Real* own, Real* real) { copy_floats(own, rest, real); });
    }

    const auto [top, bottom] = within(top_of(row), kTile, height);
    const auto [left, right] =
        within(left_of(columns.begin), (columns.end - columns.begin) * kTile, width);
    for (size_t i = top; i < bottom; ++i) {
      const size_t start =
          (top_of(row) + i) * strides.row + (left_of(columns.begin) + left) * outputs;
      const size_t count = (right - left) * outputs;
      if (operands_.residual && !adds)
        add_onto(operands_.out + start, operands_.residual + start, count);
      if (!rectifies) conv_.activation(operands_.out + start, count);
    }
    return is_finite;
  }

  const WinogradConv& conv_;
  const Blocking& blocking_;
  const ConvOperandsOf<Real> operands_;
  const Shared<Real>& shared_;
  Range rows_, columns_, needed_[kSide];
  size_t offsets_[kSide][kSide];
};

// The results start at that row. x starts at its image.
template <class Real>
ConvOperandsOf<Real> from_row(const Convolution& conv, ConvOperandsOf<Real> operands, size_t image,
                              size_t row) {
  const size_t results =
      (image * conv.windows.down.out + row) * conv.windows.across.out * conv.outputs;
  operands.x += image * conv.windows.x.image;
  operands.out += results;
  if (operands.residual) operands.residual += results;
  return operands;
}

template <class Algorithm, class Real>
void run_blocks(const Context& context, const WinogradConv& conv, const Blocking& blocking,
                const ConvOperandsOf<Real>& operands, const Matrix& weights,
                const Shared<Real>& shared, Scratch scratch) {
  const size_t rows = blocking.down.tiles, columns = blocking.across.tiles;
  const size_t across = divide_up(columns, blocking.width);
  const size_t blocks = divide_up(rows, blocking.height) * across,
               tasks = conv.windows.batch * blocks;
  const size_t threads =
      threads_for(context, double(conv.windows.batch) * rows * columns * blocking.positions *
                               (conv.windows.channels + 16) * (conv.outputs + 16));
  // With few blocks, it is the stages of each that are shared out.
  const bool by_block = tasks % threads == 0 || tasks >= 3 * threads;
  parallel_for(context, by_block ? threads : 1, tasks, [&](size_t task, size_t worker) {
    const size_t image = task / blocks, top = task % blocks / across * blocking.height;
    const size_t left = task % across * blocking.width;
    const Block<Algorithm, Real> block(conv, blocking, from_row(conv, operands, image, 0), shared,
                                       {top, std::min(top + blocking.height, rows)},
                                       {left, std::min(left + blocking.width, columns)});
    block.run(context, by_block ? 1 : threads, weights, scratch, worker,
              shared.is_spoiled + image * rows);
  });
}

// For some rows of one image.
DirectConv directly(DirectConv conv, size_t top, size_t rows) {
  conv.windows.batch = 1;
  conv.windows.down.out = rows;
  conv.windows.down.pad -= top * conv.windows.down.stride;  // it wraps, as the sources do
  return conv;
}

size_t flag_bytes(const WinogradConv& conv, const Blocking& blocking) {
  return round_up(conv.windows.batch * blocking.down.tiles, kCacheLine);
}

}  // namespace

ScratchSize WinogradConv::scratch_size(size_t threads) const {
  const Blocking blocking(*this);
  const size_t matrices = blocking.positions * blocking.matrix_size();
  const size_t shared = 2 * blocking.channels + (threads > 1 ? matrices : 0);
  size_t each = (blocking.channels + matrices + blocking.matrix_size()) * size_of(type);
  for (size_t rows = 1; rows <= tile; ++rows) {
    each = std::max(each, directly(*this, 0, rows).scratch_size().each);
  }
  return {flag_bytes(*this, blocking) + shared * size_of(type), each};
}

void WinogradConv::run(const Context& context, const ConvOperands& untyped, const void* transformed,
                       Scratch scratch) const {
  const Blocking blocking(*this);
  with_kind(kind(), [&](auto algorithm, auto real) {
    using Real = decltype(real);
    const ConvOperandsOf<Real> operands = untyped.as<Real>();
    Real* zeros = reinterpret_cast<Real*>(scratch.shared<char>() + flag_bytes(*this, blocking));
    const Shared<Real> shared{zeros, zeros + blocking.channels, zeros + 2 * blocking.channels,
                              scratch.shared<std::atomic<bool>>()};
    std::uninitialized_fill_n(shared.is_spoiled, flag_bytes(*this, blocking), false);
    fill_bytes(0, 2 * blocking.channels * sizeof(Real), zeros);
    if (operands.bias) copy_floats(operands.bias, outputs, shared.bias);
    run_blocks<decltype(algorithm)>(context, *this, blocking, operands,
                                    kind().matrix(windows.channels, outputs, transformed), shared,
                                    scratch);
    // The transforms may overflow float16 where the sums themselves would not.
    const bool overflowed = kIsHalf<Real> && take_overflow();
    for (size_t i = 0; i < windows.batch * blocking.down.tiles; ++i) {
      if (!overflowed && !shared.is_spoiled[i]) continue;
      const size_t row = i % blocking.down.tiles, top = std::max(row * tile, above) - above;
      const size_t bottom = std::min((row + 1) * tile - above, windows.down.out);
      directly(*this, top, bottom - top)
          .run(context, from_row(*this, operands, i / blocking.down.tiles, top).template as<void>(),
               scratch);
    }
  });
}

}  // namespace neonrpc
