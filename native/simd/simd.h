// The vector layer that every kernel is written against. The build names the instruction set, and
// each has a namespace of its own, so the linker can never take one's code for another's.
//
// Arithmetic, shifts and comparisons are the compiler's vector operators. A mask is an I32 whose
// lanes are all ones or all zeros. Every back end gives the same bits, NaN payloads aside, for:
//
//   fma(a, b, c)           a*b + c, rounded once
//   minimum, maximum       pass NaN on from either side, and put -0 below +0
//   at_most, at_least      clamp to a nonzero constant, and pass NaN on
//   over_normal(p, x)      p / x, for a power of two and a quotient that is a normal number
//   rectify                maximum(x, +0)
//   round_to_int           to nearest, ties to even; only for values that fit
//   widen_low, widen_high  the first and the second half of the lanes, at twice the width
//   narrow                 the reverse; integers saturate
//   narrow_rounding<s>     x / 2^s, rounded half up and saturated to a byte
//   multiply_q15           a*b / 2^15, rounded half up
//   larger                 the maximum of two numbers, and either operand if one is NaN
//   evens, odds            those lanes of two vectors, taken as one run
//   twice_low, twice_high  each lane of that half, twice over
//   load_pairs             two neighbouring floats from each of kLanes / 2 places
//   transpose              of a square of kLanes vectors
//   Lookup<Element, w>     byte i is row[windows[i / kGroup] + indices[i]]; it reads each window
//                          whole, which is w * kGroup bytes, or a row of kShortestRow or more
//   greater, any_above     the unsigned maximum, and whether any lane is above a limit
//   load_factors           four floats, for fma_factor<i>: factors[i]*b + c; steps the pointer
//   factors_at             the same, with no step
//   first_factor           the same, of one float, for fma_factor<0>
//   load_vectors           consecutive vectors; steps the pointer
//   horner_twice<c, i>     (sum*x + c[i + 1])*x + c[i]
//   copy_sign              onto a number that is not negative
//   add_low_q7, add_high_q7  sum + 128 times that half of the bytes
//   load_halves, store_halves  kLanes of IEEE 754's 16-bit floats; storing rounds to even
//
// ByteDots sums products of signed bytes, exactly; no weight may be -128. `add` takes eight
// factors, and two vectors that each hold four weights for every lane. Each factor counts kOffset
// more. kRows such sums of a panel fit in the registers. FastestByteDots is the same where
// `has_dot_product()`.
//
// A kernel that takes a Real serves float, and on NEON also Half.
#pragma once

#include <cstring>
#include <type_traits>

#include "kernels/types.h"
#include NEONRPC_ISA_HEADER

// For loops over arrays that must end up in registers, and the functions that hold them.
// Unrolling is most of the time that a build takes, and no use to one that is not for speed.
#if defined(__SANITIZE_ADDRESS__) || !(NEONRPC_IS_NEON || defined(__AVX2__))
#define NEONRPC_UNROLL
#else
#define NEONRPC_UNROLL _Pragma("GCC unroll 32")
#endif
#define NEONRPC_INLINE [[gnu::always_inline]] inline

namespace neonrpc::NEONRPC_ISA {

inline constexpr size_t kBytes = sizeof(F32);
inline constexpr size_t kLanes = kBytes / sizeof(float);

template <class Vector = F32, class Element>
NEONRPC_INLINE Vector load(const Element* from) {
  typedef Vector Unaligned __attribute__((aligned(1), may_alias));
  return *reinterpret_cast<const Unaligned*>(from);
}

template <class Vector, class Element>
NEONRPC_INLINE void store(Element* to, Vector value) {
  typedef Vector Unaligned __attribute__((aligned(1), may_alias));
  *reinterpret_cast<Unaligned*>(to) = value;
}

template <class Real>
using Vector = decltype(load(static_cast<const Real*>(nullptr)));
template <class Real>
inline constexpr size_t kLanesOf = kBytes / sizeof(Real);
template <class Real>
inline constexpr bool kIsHalf = std::is_same_v<Real, Half>;

// Calls body(real), for the type.
template <class Body>
auto with_real([[maybe_unused]] Type type, Body body) {
#if NEONRPC_IS_NEON
  if (type == Type::kFloat16) return body(Half());
#endif
  return body(float());
}

// The second argument gives the type.
NEONRPC_INLINE F32 splat(float x, F32) { return splat(x); }

// Hides where a pointer came from, so that accesses near it share one register and no index.
template <class Element>
NEONRPC_INLINE Element* pinned(Element* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// What is read through this is loaded anew. A copy from a register would take a vector pipe.
template <class Element>
NEONRPC_INLINE const Element* afresh(const Element* pointer) {
  asm volatile("" : "+r"(pointer) : "m"(*pointer));
  return pointer;
}

// The ends of arrays go through these, so that no kernel touches memory past its operands.
template <class Vector = F32, class Element>
Vector load_first(const Element* from, size_t count) {
  Vector value{};
  std::memcpy(&value, from, count * sizeof(Element));
  return value;
}

template <class Vector, class Element>
void store_first(Element* to, Vector value, size_t count) {
  std::memcpy(to, &value, count * sizeof(Element));
}

// A whole vector, or with kPartial only the first `count` lanes.
template <bool kPartial, class Real>
NEONRPC_INLINE Vector<Real> load_lanes(const Real* from, size_t count) {
  return kPartial ? load_first(from, count) : load(from);
}

template <bool kPartial, class Real>
NEONRPC_INLINE void store_lanes(Real* to, Vector<Real> value, size_t count) {
  kPartial ? store_first(to, value, count) : store(to, value);
}

// Calls move(offset, part) with parts that cover `count` bytes. The last overlaps the one before.
template <class Move>
NEONRPC_INLINE void cover_bytes(size_t count, Move move) {
  const auto by = [&](auto part) __attribute__((always_inline)) {
    move(0, part), move(count - sizeof part, part);
  };
  if (count >= kBytes) {
    for (size_t i = 0; i + kBytes < count; i += kBytes) move(i, U8());
    return move(count - kBytes, U8());
  }
  if (kBytes > 32 && count >= 32) move(16, Levels()), move(count - 32, Levels());
  if (count >= 16) return by(Levels());
  if (count >= 8) return by(uint64_t());
  if (count >= 4) return by(uint32_t());
  if (count >= 2) return by(uint16_t());
  if (count == 1) move(0, uint8_t());
}

// For runs too short to be worth a call to the C library. They must not overlap.
NEONRPC_INLINE void copy_bytes(const void* from, size_t count, void* to) {
  cover_bytes(count, [=](size_t i, auto part) {
    store(static_cast<char*>(to) + i, load<decltype(part)>(static_cast<const char*>(from) + i));
  });
}

NEONRPC_INLINE void fill_bytes(int8_t value, size_t count, void* to) {
  const U8 all = U8{} + uint8_t(value);
  cover_bytes(count, [=](size_t i, auto part) {
    store(static_cast<char*>(to) + i, load<decltype(part)>(&all));
  });
}

NEONRPC_INLINE void copy_floats(const Half* from, size_t count, Half* to) {
  copy_bytes(from, count * sizeof(Half), to);
}

NEONRPC_INLINE void fill_floats(Half value, size_t count, Half* to) {
  const I16 all = I16{} + int16_t(value);
  if (count < kLanesOf<Half>) return store_first(to, all, count);
  for (size_t i = 0; i + kLanesOf<Half> < count; i += kLanesOf<Half>) store(to + i, all);
  store(to + count - kLanesOf<Half>, all);
}

NEONRPC_INLINE void copy_floats(const float* from, size_t count, float* to) {
  if (count < kLanes) return store_first(to, load_first(from, count), count);
  for (size_t i = 0; i + kLanes < count; i += kLanes) store(to + i, load(from + i));
  store(to + count - kLanes, load(from + count - kLanes));
}

template <size_t kCount>
NEONRPC_INLINE void copy_floats(const float* from, std::integral_constant<size_t, kCount>,
                                float* to) {
  std::memcpy(to, from, kCount * sizeof(float));
}

NEONRPC_INLINE void fill_floats(float value, size_t count, float* to) {
  if (count < kLanes) return store_first(to, splat(value), count);
  for (size_t i = 0; i + kLanes < count; i += kLanes) store(to + i, splat(value));
  store(to + count - kLanes, splat(value));
}

// A ceiling of 0 leaves sums as they are. Any other rectifies them, and caps them there.
template <class Real>
class Rectifier {
 public:
  Rectifier(float ceiling = 0)
      : ceiling_(bound(ceiling, Vector<Real>())),
        rectifies_(ceiling > 0),
        caps_(ceiling < __builtin_inff()) {}

  template <size_t kRows, size_t kColumns>
  NEONRPC_INLINE void operator()(Vector<Real> (&sums)[kRows][kColumns]) const {
    const auto each = [&](auto change) __attribute__((always_inline)) {
      NEONRPC_UNROLL
      for (size_t i = 0; i < kRows * kColumns; ++i) {
        sums[i / kColumns][i % kColumns] = change(sums[i / kColumns][i % kColumns]);
      }
    };
    if (!rectifies_) return;
    each([](Vector<Real> sum) { return rectify(sum); });
    if (caps_) each([ceiling = ceiling_](Vector<Real> sum) { return at_most(sum, ceiling); });
  }

 private:
  static float bound(float x, F32) { return x; }
  template <class Other>
  static Other bound(float x, Other like) {
    return splat(x, like);
  }

  decltype(bound(0, Vector<Real>())) ceiling_;
  bool rectifies_, caps_;
};

// out[i] = function(in[i]...), for a function of vectors. `out` may be one of the inputs.
template <class Real, class Function, class... Reals>
NEONRPC_INLINE void map(size_t count, Real* out, Function function, const Reals*... in) {
  constexpr size_t kStep = kLanesOf<Real>;
  for (; count >= 4 * kStep; count -= 4 * kStep, out += 4 * kStep, ((in += 4 * kStep), ...)) {
    Vector<Real> results[4];
    NEONRPC_UNROLL
    for (size_t i = 0; i < 4; ++i) results[i] = function(load(in + i * kStep)...);
    NEONRPC_UNROLL
    for (size_t i = 0; i < 4; ++i) store(out + i * kStep, results[i]);
  }
  for (; count >= kStep; count -= kStep, out += kStep, ((in += kStep), ...)) {
    store(out, function(load(in)...));
  }
  if (count > 0) store_first(out, function(load_first(in, count)...), count);
}

template <class Real>
void add_onto(Real* out, const Real* addend, size_t count) {
  map(count, out, [](auto a, auto b) { return a + b; }, out, addend);
}

}  // namespace neonrpc::NEONRPC_ISA

namespace neonrpc {
namespace simd = NEONRPC_ISA;
}
