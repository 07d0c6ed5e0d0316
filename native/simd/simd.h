// The vector layer that every kernel is written against. The build names the instruction set, and
// each has a namespace of its own, so the linker can never take one's code for another's.
//
// Arithmetic, shifts and comparisons are the compiler's vector operators. A mask is an I32 whose
// lanes are all ones or all zeros. Every back end gives the same bits, NaN payloads aside, for:
//
//   fma(a, b, c)           a*b + c, rounded once
//   minimum, maximum       pass NaN on from either side, and put -0 below +0
//   at_most, at_least      clamp to a nonzero constant, and pass NaN on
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
#pragma once

#include <cstring>
#include <type_traits>

#include NEONRPC_ISA_HEADER

// For loops over arrays that must end up in registers, and the functions that hold them.
#define NEONRPC_UNROLL _Pragma("GCC unroll 16")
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

// Hides where a pointer came from, so that accesses near it share one register and no index.
template <class Element>
NEONRPC_INLINE Element* pinned(Element* pointer) {
  asm("" : "+r"(pointer));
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
template <bool kPartial>
NEONRPC_INLINE F32 load_lanes(const float* from, size_t count) {
  return kPartial ? load_first(from, count) : load(from);
}

template <bool kPartial>
NEONRPC_INLINE void store_lanes(float* to, F32 value, size_t count) {
  kPartial ? store_first(to, value, count) : store(to, value);
}

// For runs too short to be worth a call to the C library. They must not overlap.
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

// A ceiling of 0 leaves the sums as they are. Any other rectifies them, and caps them there.
template <size_t kRows, size_t kColumns>
NEONRPC_INLINE void rectify_all(F32 (&sums)[kRows][kColumns], float ceiling) {
  const auto each = [&](auto change) __attribute__((always_inline)) {
    _Pragma("GCC unroll 32") for (size_t i = 0; i < kRows * kColumns; ++i) {
      sums[i / kColumns][i % kColumns] = change(sums[i / kColumns][i % kColumns]);
    }
  };
  if (!(ceiling > 0)) return;
  each([](F32 sum) { return rectify(sum); });
  if (ceiling < __builtin_inff()) each([=](F32 sum) { return at_most(sum, ceiling); });
}

// out[i] = function(in[i]...), for a function of vectors. `out` may be one of the inputs.
template <class Function, class... Floats>
NEONRPC_INLINE void map(size_t count, float* out, Function function, const Floats*... in) {
  for (; count >= 4 * kLanes; count -= 4 * kLanes, out += 4 * kLanes, ((in += 4 * kLanes), ...)) {
    F32 results[4];
    NEONRPC_UNROLL
    for (size_t i = 0; i < 4; ++i) results[i] = function(load(in + i * kLanes)...);
    NEONRPC_UNROLL
    for (size_t i = 0; i < 4; ++i) store(out + i * kLanes, results[i]);
  }
  for (; count >= kLanes; count -= kLanes, out += kLanes, ((in += kLanes), ...)) {
    store(out, function(load(in)...));
  }
  if (count > 0) store_first(out, function(load_first(in, count)...), count);
}

}  // namespace neonrpc::NEONRPC_ISA

namespace neonrpc {
namespace simd = NEONRPC_ISA;
}
