// Stockham's FFT, which goes back and forth between two buffers and so needs no reordering.
//
// A stage of radix r splits each transform of r * count points into r of `count`. The transforms
// that are under way lie innermost, so each factor serves a contiguous run, and the run grows by r.
// `Lane` is a vector or a float.
#pragma once

#include <cmath>

#include "kernels/fourier.h"
#include "simd/simd.h"

namespace neonrpc::NEONRPC_ISA::fft {

using Root = Transformer::Root;
using NEONRPC_ISA::fma;
inline float fma(float a, float b, float c) { return std::fma(a, b, c); }

template <class Lane>
inline constexpr size_t kWidth = sizeof(Lane) / sizeof(float);

template <class Lane>
NEONRPC_INLINE Lane all(float x) {
  if constexpr (kWidth<Lane> == 1) {
    return x;
  } else {
    return splat(x);
  }
}

template <class Lane>
struct Complex {
  Lane real, imaginary;

  Complex operator+(Complex other) const {
    return {real + other.real, imaginary + other.imaginary};
  }
  Complex operator-(Complex other) const {
    return {real - other.real, imaginary - other.imaginary};
  }
  Complex operator*(Root root) const {
    return {fma(-imaginary, all<Lane>(root.imaginary), real * root.real),
            fma(real, all<Lane>(root.imaginary), imaginary * root.real)};
  }
  Complex plus_i_times(Complex other) const {
    return {real - other.imaginary, imaginary + other.real};
  }
  Complex minus_i_times(Complex other) const {
    return {real + other.imaginary, imaginary - other.real};
  }
  Complex plus_scaled(Complex other, float factor) const {
    return {fma(other.real, all<Lane>(factor), real),
            fma(other.imaginary, all<Lane>(factor), imaginary)};
  }
};

// Complex numbers with their parts in two arrays. Swapping the parts inverts a transform.
struct Split {
  float *real, *imaginary;

  Split swapped() const { return {imaginary, real}; }
  template <class Lane>
  Complex<Lane> get(size_t offset) const {
    return {load<Lane>(real + offset), load<Lane>(imaginary + offset)};
  }
  template <class Lane>
  void put(size_t offset, Complex<Lane> value) const {
    store(real + offset, value.real), store(imaginary + offset, value.imaginary);
  }
};

template <size_t kRadix>
using Radix = std::integral_constant<size_t, kRadix>;

// Each butterfly takes in(j) and calls emit(k, bin). roots[step] is the radix's own root.
template <class In, class Emit>
NEONRPC_INLINE void butterfly(Radix<2>, const Root*, size_t, In in, Emit emit) {
  const auto a = in(0), b = in(1);
  emit(0, a + b), emit(1, a - b);
}

template <class In, class Emit>
NEONRPC_INLINE void butterfly(Radix<4>, const Root*, size_t, In in, Emit emit) {
  const auto a = in(0), b = in(1), c = in(2), d = in(3);
  const auto even_sum = a + c, even_gap = a - c, odd_sum = b + d, odd_gap = b - d;
  emit(0, even_sum + odd_sum), emit(1, even_gap.minus_i_times(odd_gap));
  emit(2, even_sum - odd_sum), emit(3, even_gap.plus_i_times(odd_gap));
}

// An odd radix. Inputs j and radix - j share a cosine, and so do the bins k and radix - k.
template <class Odd, class In, class Emit>
NEONRPC_INLINE void butterfly(Odd radix, const Root* roots, size_t step, In in, Emit emit) {
  const size_t half = radix / 2;
  auto total = in(0);
#pragma GCC unroll 2
  for (size_t j = 1; j <= half; ++j) total = total + (in(j) + in(radix - j));
  emit(0, total);
#pragma GCC unroll 2
  for (size_t k = 1; k <= half; ++k) {
    decltype(total) cosines = in(0), sines{};
#pragma GCC unroll 2
    for (size_t j = 1, turn = k; j <= half; ++j) {
      const auto a = in(j), b = in(radix - j);
      cosines = cosines.plus_scaled(a + b, roots[turn * step].real);
      sines = sines.plus_scaled(a - b, roots[turn * step].imaginary);
      turn = turn + k < radix ? turn + k : turn + k - radix;
    }
    emit(k, cosines.plus_i_times(sines)), emit(radix - k, cosines.minus_i_times(sines));
  }
}

struct Stage {
  Split from, to;
  size_t count, run;
  const Root* roots;
  size_t step;  // roots[step] is the root of radix * count points
};

template <class Lane, class AnyRadix>
[[gnu::noinline]] void run_stage(const Context& context, AnyRadix radix, const Stage& stage) {
  const auto [from, to, count, run, roots, step] = stage;
  for (size_t p = 0; p < count; ++p) {
    // The last vector overlaps the one before it.
    for (size_t next = 0; next < run; next += kWidth<Lane>) {
      if (radix > 64) context.stop_if_cancelled();
      const size_t q = std::min(next, run - kWidth<Lane>);
      const auto in = [from = from, first = p * run + q, gap = count * run](size_t j) {
        return from.template get<Lane>(first + j * gap);
      };
      const auto emit = [to = to, first = radix * p * run + q, run = run, roots = roots,
                         turn = p * step](size_t k, Complex<Lane> bin) {
        to.put(first + k * run, k > 0 && turn > 0 ? bin * roots[k * turn] : bin);
      };
      butterfly(radix, roots, count * step, in, emit);
    }
  }
}

// An even radix goes last. Then a real signal's middle bin meets no rounded factor, and stays real.
inline size_t next_radix(size_t points) {
  if (points % 8 == 0 || points == 4) return 4;
  size_t odd = points;
  while (odd % 2 == 0) odd /= 2;
  if (odd == 1) return 2;
  size_t factor = 3;
  while (odd % factor > 0) factor += 2;
  return factor;
}

// Transforms `width` signals whose elements alternate. The result is in `x` again, whose buffer may
// have changed places with the spare one. roots[step] is the root of `points`.
inline void transform(const Context& context, size_t points, size_t width, const Root* roots,
                      size_t step, Split& x, Split& spare) {
  for (size_t run = width; points > 1; std::swap(x, spare)) {
    if (points * run > 1 << 16) context.stop_if_cancelled();
    const size_t radix = next_radix(points);
    const Stage stage{x, spare, points / radix, run, roots, step};
    const auto with = [&](auto known) {
      run < kLanes ? run_stage<float>(context, known, stage)
                   : run_stage<F32>(context, known, stage);
    };
    if (radix == 4) {
      with(Radix<4>());
    } else if (radix == 2) {
      with(Radix<2>());
    } else if (radix == 5) {
      with(Radix<5>());
    } else {
      with(radix);
    }
    points /= radix, run *= radix, step *= radix;
  }
}

}  // namespace neonrpc::NEONRPC_ISA::fft
