#include "kernels/fourier.h"

#include <utility>

#include "kernels/fourier/stockham.h"
#include "kernels/transpose.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;
using namespace simd::fft;

// Longer rows fill the vectors by themselves, and together they would leave the cache.
constexpr size_t kLongestInLanes = 2048;

bool fills_lanes(const Fourier& fourier, size_t rows) {
  return 2 * rows > kLanes && fourier.points() <= kLongestInLanes;
}

size_t buffer_size(const Fourier& fourier, size_t out_row) {
  const size_t width = fills_lanes(fourier, fourier.rows) ? kLanes : 1;
  return round_up(std::max(2 * fourier.points() + 2, out_row) * width, kCacheLine);
}

// One row, or one in each lane. Every stage reads `values` and leaves its result there.
template <class Lane>
class Block {
 public:
  Block(const Context& context, const Fourier& fourier, const Root* roots, float* values,
        float* spare)
      : context_(context), fourier_(fourier), roots_(roots), values_(values), spare_(spare) {}

  const float* values() const { return values_; }

  void transform() {
    const size_t points = fourier_.points();
    const Split in = split(spare_);
    if (!fourier_.real || (fourier_.is_halved() && !fourier_.inverse)) {
      for (size_t i = 0; i < points; ++i) in.put(i * kStep, pair(values_, i));
    } else if (fourier_.is_halved()) {
      fold_spectrum(in);
    } else {
      widen_odd(in);
    }
    const Split y = run_stages();
    if (!fourier_.real || (fourier_.is_halved() && fourier_.inverse)) {
      for (size_t i = 0; i < points; ++i) put_pair(spare_, i, y.get<Lane>(i * kStep));
    } else if (fourier_.is_halved()) {
      unfold_spectrum(y, [to = spare_](size_t k, Number bin) { put_pair(to, k, bin); });
    } else if (fourier_.inverse) {
      std::copy_n(y.real, points * kStep, spare_);
    } else {
      for (size_t k = 0; 2 * k < points; ++k) put_pair(spare_, k, y.get<Lane>(k * kStep));
    }
    std::swap(values_, spare_);
  }

  void filter(const Filterbank& bank, const float* window, const float* weights) {
    condition(bank, window, split(spare_));
    const Split y = run_stages();
    float *power = spare_, *energies = values_;
    unfold_spectrum(y, [power](size_t k, Number bin) {
      store(power + k * kStep, fft::fma(bin.real, bin.real, bin.imaginary * bin.imaginary));
    });
    for (size_t i = 0, filters = bank.first.size(); i < filters; ++i) {
      Lane sum{};
      for (size_t k = bank.first[i], end = k + bank.count[i]; k < end; ++k) {
        sum = fft::fma(at(power, k), all<Lane>(*weights++), sum);
      }
      store(energies + i * kStep, sum);
    }
  }

 private:
  using Number = Complex<Lane>;
  static constexpr size_t kStep = kWidth<Lane>;

  static Lane at(const float* from, size_t i) { return load<Lane>(from + i * kStep); }
  static Number pair(const float* from, size_t i) { return {at(from, 2 * i), at(from, 2 * i + 1)}; }
  static void put_pair(float* to, size_t i, Number value) {
    store(to + 2 * i * kStep, value.real), store(to + (2 * i + 1) * kStep, value.imaginary);
  }
  Split split(float* buffer) const { return {buffer, buffer + (fourier_.points() + 1) * kStep}; }

  // From a Split in the spare buffer to one in `values_`.
  Split run_stages() {
    Split x = split(spare_), other = split(values_);
    if (fourier_.inverse) x = x.swapped(), other = other.swapped();
    const size_t points = fourier_.points();
    fft::transform(context_, points, kStep, roots_, fourier_.length / points, x, other);
    if (fourier_.inverse) x = x.swapped();
    if (x.real != values_) std::swap(values_, spare_);
    return x;
  }

  // A real signal of odd length, or its half of a spectrum, as complex numbers.
  void widen_odd(Split to) const {
    const size_t length = fourier_.length;
    for (size_t i = 0; i < (fourier_.inverse ? 1 : length); ++i) {
      to.put(i * kStep, Number{at(values_, i), {}});
    }
    for (size_t k = 1; fourier_.inverse && 2 * k < length; ++k) {
      const Number bin = pair(values_, k);
      to.put(k * kStep, bin), to.put((length - k) * kStep, Number{bin.real, -bin.imaginary});
    }
  }

  // Z is the transform of even + i odd, so bin k of those two is (Z[k] + conj Z[half - k]) / 2 and
  // (Z[k] - conj Z[half - k]) / 2i. A last butterfly joins them.
  template <class Emit>
  void unfold_spectrum(Split z, Emit emit) const {
    const size_t half = fourier_.points();
    const Root* roots = roots_;
    const Number first = z.get<Lane>(0);
    emit(0, Number{first.real + first.imaginary, {}});
    emit(half, Number{first.real - first.imaginary, {}});
    for (size_t k = 1; 2 * k <= half; ++k) {
      const Number a = z.get<Lane>(k * kStep), b = z.get<Lane>((half - k) * kStep);
      const Number even{(a.real + b.real) * 0.5f, (a.imaginary - b.imaginary) * 0.5f};
      const Number odd{(a.imaginary + b.imaginary) * 0.5f, (b.real - a.real) * 0.5f};
      const Number turned = odd * roots[k];
      emit(k, even + turned);
      emit(half - k, Number{even.real - turned.real, turned.imaginary - even.imaginary});
    }
  }

  // The reverse, without its halving.
  void fold_spectrum(Split z) const {
    const size_t half = fourier_.points();
    const float* bins = values_;
    const Root* roots = roots_;
    z.put(0, Number{at(bins, 0) + at(bins, 2 * half), at(bins, 0) - at(bins, 2 * half)});
    for (size_t k = 1; 2 * k <= half; ++k) {
      const Number a = pair(bins, k), b = pair(bins, half - k);
      const Number even{a.real + b.real, a.imaginary - b.imaginary};
      const Number turned{a.real - b.real, a.imaginary + b.imaginary};
      const Number odd = turned * Root{roots[k].real, -roots[k].imaginary};
      z.put(k * kStep, even.plus_i_times(odd));
      z.put((half - k) * kStep, Number{even.real + odd.imaginary, odd.real - even.imaginary});
    }
  }

  void condition(const Filterbank& bank, const float* window, Split to) const {
    const float* samples = values_;
    const size_t size = bank.size;
    Lane sums[4] = {};
    size_t i = 0;
    for (; i + 4 <= size; i += 4) {
      NEONRPC_UNROLL
      for (size_t j = 0; j < 4; ++j) sums[j] += at(samples, i + j);
    }
    for (; i < size; ++i) sums[0] += at(samples, i);
    const Lane mean = ((sums[0] + sums[1]) + (sums[2] + sums[3])) / float(size);
    const Lane preemphasis = all<Lane>(bank.preemphasis);
    Lane previous = at(samples, 0) - mean;
    const auto next = [&](size_t place) {
      const Lane sample = at(samples, place) - mean;
      return (sample - preemphasis * std::exchange(previous, sample)) * window[place];
    };
    for (i = 0; 2 * i + 1 < size; ++i) to.put(i * kStep, Number{next(2 * i), next(2 * i + 1)});
    if (2 * i < size) to.put(i++ * kStep, Number{next(size - 1), {}});
    for (const size_t points = fourier_.points(); i < points; ++i) to.put(i * kStep, Number{});
  }

  const Context& context_;
  const Fourier& fourier_;
  const Root* roots_;
  float *values_, *spare_;
};

// Calls work(block) on each Block of rows, whose values go from `in_row` to `out_row` in number.
template <class Work>
void for_each_block(const Context& context, const Fourier& fourier, const Root* roots,
                    const float* x, size_t in_row, Rows<float> out, Scratch scratch, Work work) {
  const Rows<const float> in{x, fourier.stride};
  const size_t out_row = out.stride, group = fills_lanes(fourier, fourier.rows) ? kLanes : 1;
  const auto task = [&](size_t index, size_t worker) {
    float *values = scratch.of(worker), *spare = values + buffer_size(fourier, out_row);
    const size_t first = index * group, count = std::min(group, fourier.rows - first);
    if (fills_lanes(fourier, count)) {
      if (count < kLanes) fill_floats(0, in_row * kLanes, values);
      neonrpc::transpose(in.from(first, 0), count, in_row, Rows<float>{values, kLanes});
      Block<F32> block(context, fourier, roots, values, spare);
      work(block);
      return neonrpc::transpose({block.values(), kLanes}, out_row, count, out.from(first, 0));
    }
    for (size_t row = first; row < first + count; ++row) {
      std::copy_n(in[row], in_row, values);
      Block<float> block(context, fourier, roots, values, spare);
      work(block);
      std::copy_n(block.values(), out_row, out[row]);
    }
  };
  parallel_ranges(context, threads_for(context, fourier.work()), divide_up(fourier.rows, group),
                  (1 << 16) / (group * fourier.points()),
                  [&](size_t begin, size_t end, size_t worker) {
                    for (; begin < end; ++begin) task(begin, worker);
                  });
}

}  // namespace

double Fourier::work() const {
  double radices = 8;  // for the passes before and after
  for (size_t left = points(); left > 1; left /= next_radix(left)) radices += next_radix(left);
  return 8.0 * rows * points() * radices;
}

ScratchSize Fourier::scratch_size(size_t out_row) const {
  return {0, 2 * buffer_size(*this, out_row) * sizeof(float)};
}

Transformer::Transformer(const Context& context, const Fourier& fourier)
    : fourier_(fourier), roots_(fourier.length) {
  // Exact zeros keep the imaginary parts of a real signal's first and last bins at 0.
  const auto rounded = [](double part) { return std::abs(part) < 1e-15 ? 0 : float(part); };
  for (size_t k = 0; k < roots_.size(); ++k) {
    if (k % (1 << 14) == 0) context.stop_if_cancelled();
    const double angle = -6.283185307179586 * double(k) / double(fourier.length);
    roots_[k] = {rounded(std::cos(angle)), rounded(std::sin(angle))};
  }
}

void Transformer::run(const Context& context, const float* x, float* out, Scratch scratch) const {
  for_each_block(context, fourier_, roots_.data(), x, fourier_.in_row(), {out, fourier_.out_row()},
                 scratch, [](auto& block) { block.transform(); });
}

void Transformer::run(const Context& context, const Filterbank& bank, const float* x,
                      const float* window, const float* weights, float* out,
                      Scratch scratch) const {
  for_each_block(context, fourier_, roots_.data(), x, bank.size, {out, bank.first.size()}, scratch,
                 [&](auto& block) { block.filter(bank, window, weights); });
}

void overlap_add(const Context& context, size_t signals, size_t frames, size_t size, size_t hop,
                 const float* x, const float* tails, float* out) {
  const size_t tail = size - hop;
  for (size_t signal = 0; signal < signals; ++signal, out += tail) {
    std::copy_n(tails + signal * tail, tail, out);
    for (size_t frame = 0; frame < frames; ++frame, x += size, out += hop) {
      if (frame % 64 == 63) context.stop_if_cancelled();
      add_onto(out, x, tail);
      copy_floats(x + tail, hop, out + tail);
    }
  }
}

}  // namespace neonrpc
