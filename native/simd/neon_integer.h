// simd/integer.h states the contract.
#pragma once

namespace neonrpc::neon {

NEONRPC_INLINE void widen(Levels levels, I32 (&to)[4]) {
  const I16 low = vmovl_s8(vget_low_s8(levels)), high = vmovl_high_s8(levels);
  to[0] = widen_low(low), to[1] = widen_high(low), to[2] = widen_low(high),
  to[3] = widen_high(high);
}

NEONRPC_INLINE void centred(Levels levels, int8_t zero, F32 (&to)[4]) {
  const Levels zeros = splat_level(zero);
  const I16 halves[] = {vsubl_s8(vget_low_s8(levels), vget_low_s8(zeros)),
                        vsubl_high_s8(levels, zeros)};
  const I32 rounder = vdupq_n_s32(kRounderBits);
  NEONRPC_UNROLL
  for (int i = 0; i < 2; ++i) {
    to[2 * i] = F32(vaddw_s16(rounder, vget_low_s16(halves[i]))) - F32(rounder);
    to[2 * i + 1] = F32(vaddw_high_s16(rounder, halves[i])) - F32(rounder);
  }
}

struct ZeroPoint {
  ZeroPoint(int8_t zero) : offset(vdupq_n_s32(kRounderBits - zero)) {}
  I32 offset;
};

// A sum that is too large for the rounder has bits so far from the rounder's that it saturates.
NEONRPC_INLINE Levels to_levels(const F32 (&sums)[4], const ZeroPoint& zero) {
  const auto whole = [&](int i) { return vqsubq_s32(I32(sums[i]), zero.offset); };
  return vqmovn_high_s16(vqmovn_s16(narrow(whole(0), whole(1))), narrow(whole(2), whole(3)));
}

// Each quarter of the table gives 0 for the other quarters' levels. In assembly, since GCC copies
// the table's registers about for each lookup.
inline void look_up(const int8_t* table, const int8_t* x, size_t count, int8_t* out) {
  size_t vectors = count / 16;
  if (vectors > 0) {
    const int8_t* rest = table;
    asm volatile(
        "ld1 {v16.16b-v19.16b}, [%[table]], 64\n\t"
        "ld1 {v20.16b-v23.16b}, [%[table]], 64\n\t"
        "ld1 {v24.16b-v27.16b}, [%[table]], 64\n\t"
        "ld1 {v28.16b-v31.16b}, [%[table]]\n\t"
        "movi v5.16b, 64\n\t"
        "movi v6.16b, 128\n\t"
        "movi v7.16b, 192\n"
        "1:\n\t"
        "ldr q0, [%[x]], 16\n\t"
        "eor v1.16b, v0.16b, v5.16b\n\t"
        "eor v2.16b, v0.16b, v6.16b\n\t"
        "eor v3.16b, v0.16b, v7.16b\n\t"
        "tbl v0.16b, {v16.16b-v19.16b}, v0.16b\n\t"
        "tbl v1.16b, {v20.16b-v23.16b}, v1.16b\n\t"
        "tbl v2.16b, {v24.16b-v27.16b}, v2.16b\n\t"
        "tbl v3.16b, {v28.16b-v31.16b}, v3.16b\n\t"
        "orr v0.16b, v0.16b, v1.16b\n\t"
        "orr v2.16b, v2.16b, v3.16b\n\t"
        "orr v0.16b, v0.16b, v2.16b\n\t"
        "subs %[vectors], %[vectors], 1\n\t"
        "str q0, [%[out]], 16\n\t"
        "b.ne 1b"
        : [table] "+r"(rest), [x] "+r"(x), [out] "+r"(out), [vectors] "+r"(vectors)
        :
        : "cc", "memory", "v0", "v1", "v2", "v3", "v5", "v6", "v7", "v16", "v17", "v18", "v19",
          "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
  }
  for (size_t i = 0; i < count % 16; ++i) out[i] = table[uint8_t(x[i])];
}

// What the three share: the layout of a dot product.
template <class Bytes>
struct QuadDots : Bytes {
  using Factor = int8_t;
  static constexpr size_t kGroup = 4, kStep = 8;
  struct Weights {
    U8 first, second;
  };

  static Weights weights(const int8_t* at) { return {load<U8>(at), load<U8>(at + 64)}; }
  static void add(typename Bytes::Sums& sums, Weights w, typename Bytes::Factors x) {
    Bytes::add(sums, w.first, w.second, x);
  }
};

struct PairedDots : QuadDots<ByteDots> {
  static Sums start(I32 sums) { return {vzip1q_s32(sums, I32{}), vzip2q_s32(sums, I32{})}; }
};

// Twice -128 squared would not fit in 16 bits, so each product is added by itself.
struct FullRangeDots : PairedDots {
  static void add(Sums& sums, Weights w, Factors x) {
    add_once(sums, Levels(w.first), x.first);
    add_once(sums, Levels(w.second), x.second);
  }
  static void add_once(Sums& sums, Levels w, Levels x) {
    sums.low = vpadalq_s16(sums.low, vmull_s8(vget_low_s8(w), vget_low_s8(x)));
    sums.high = vpadalq_s16(sums.high, vmull_high_s8(w, x));
  }
};

struct FastestDots : QuadDots<FastestByteDots> {
  static constexpr int kRows = 5;
  static Sums start(I32 sums) { return sums; }
};

struct PairedTaps {
  using Weight = int8_t;
  static constexpr size_t kGroup = 2;
  static constexpr bool kIsInterleaved = false;

  static void add_one(I32 (&sums)[4], Levels x, const Weight* weights) {
    const Levels w = load<Levels>(weights);
    widen_onto(sums, vmull_s8(vget_low_s8(x), vget_low_s8(w)), vmull_high_s8(x, w));
  }
  static void add(I32 (&sums)[4], const Levels (&x)[2], const Weight* weights) {
    const Levels w = load<Levels>(weights), next = load<Levels>(weights + 16);
    const I16 low = vmull_s8(vget_low_s8(x[0]), vget_low_s8(w));
    widen_onto(sums, vmlal_s8(low, vget_low_s8(x[1]), vget_low_s8(next)),
               vmlal_high_s8(vmull_high_s8(x[0], w), x[1], next));
  }
  static void widen_onto(I32 (&sums)[4], I16 low, I16 high) {
    sums[0] = vaddw_s16(sums[0], vget_low_s16(low)), sums[1] = vaddw_high_s16(sums[1], low);
    sums[2] = vaddw_s16(sums[2], vget_low_s16(high)), sums[3] = vaddw_high_s16(sums[3], high);
  }
};

struct FastestTaps : PairedTaps {
  static constexpr size_t kGroup = 4;
  static constexpr bool kIsInterleaved = true;

  static void add(I32 (&sums)[4], const Levels (&x)[4], const Weight* weights) {
    const I16 firsts[] = {I16(vzip1q_s8(x[0], x[1])), I16(vzip2q_s8(x[0], x[1]))};
    const I16 lasts[] = {I16(vzip1q_s8(x[2], x[3])), I16(vzip2q_s8(x[2], x[3]))};
    NEONRPC_UNROLL
    for (int v = 0; v < 4; ++v) {
      const I16 a = firsts[v / 2], b = lasts[v / 2];
      sums[v] = dot(sums[v], v % 2 == 0 ? vzip1q_s16(a, b) : vzip2q_s16(a, b),
                    load<I16>(weights + 16 * v));
    }
  }
  static I32 dot(I32 sum, I16 a, I16 b) {
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }
};

struct WideTaps {
  using Weight = int16_t;
  static constexpr size_t kGroup = 1;
  static constexpr bool kIsInterleaved = false;

  static void add_one(I32 (&sums)[4], Levels x, const Weight* weights) {
    const I16 halves[] = {vmovl_s8(vget_low_s8(x)), vmovl_high_s8(x)};
    NEONRPC_UNROLL
    for (int i = 0; i < 2; ++i) {
      const I16 w = load<I16>(weights + 8 * i);
      sums[2 * i] = vmlal_s16(sums[2 * i], vget_low_s16(halves[i]), vget_low_s16(w));
      sums[2 * i + 1] = vmlal_high_s16(sums[2 * i + 1], halves[i], w);
    }
  }
  static void add(I32 (&sums)[4], const Levels (&x)[1], const Weight* weights) {
    add_one(sums, x[0], weights);
  }
};

}  // namespace neonrpc::neon
