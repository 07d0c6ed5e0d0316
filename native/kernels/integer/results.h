// From a panel's sums to an IntegerConv's results.
#pragma once

#include "kernels/integer/panels.h"
#include "kernels/integer/rounding.h"
#include "kernels/rows.h"

namespace neonrpc {

// Some columns of a block of pixels. It always stores 16 of them: fewer go by way of `spare`.
class PanelResults {
 public:
  static constexpr size_t spare_bytes(size_t pixels) { return pixels * simd::kLevels * 4; }

  PanelResults(const IntegerConv& conv, const IntegerOperands& operands, size_t first_pixel,
               size_t column, size_t columns, std::byte* spare)
      : type_(conv.result),
        bytes_(columns * size_of(type_)),
        home_{static_cast<std::byte*>(operands.out) +
                  (first_pixel * conv.outputs + column) * size_of(type_),
              conv.outputs * size_of(type_)},
        out_(columns == simd::kLevels ? home_
                                      : Rows<std::byte>{spare, simd::kLevels * size_of(type_)}) {
    using namespace simd;
    if (type_ == Type::kInt32) return;
    if (type_ == Type::kInt8) rounding_ = Rounding(*operands.limits);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kLevelVectors; ++v) {
      const auto part = [&](const float* all) {
        if (!all || v * kLanes >= columns) return F32{};
        const F32 own =
            load_first(all + column + v * kLanes, std::min(kLanes, columns - v * kLanes));
        return type_ == Type::kInt8 ? tamed(own) : own;
      };
      scales_[v] = part(operands.scales), bias_[v] = part(operands.bias);
    }
    if (type_ == Type::kInt8) move_bias_into_sums();
  }

  // What a column's sum starts from, so that x's zero point counts for nothing.
  simd::I32 first_sums(const PanelHead& head, size_t vector, int x_zero) const {
    using namespace simd;
    const U32 sums = load<U32>(head.sums + vector * kLanes) * uint32_t(-x_zero);
    return I32(is_bias_whole_ ? sums + U32(whole_bias_[vector]) : sums);
  }

  template <size_t kRows, size_t kVectors>
  NEONRPC_INLINE void write(size_t first_row, const simd::I32 (&sums)[kRows][kVectors]) const {
    using namespace simd;
    const Rows<std::byte> out{out_[first_row], out_.stride};
    if (type_ == Type::kInt32) return store_all(sums, out);
    F32 y[kRows][kLevelVectors];
    NEONRPC_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      const F32* bias = afresh(bias_);
      NEONRPC_UNROLL
      for (size_t v = 0; v < kLevelVectors; ++v) {
        y[row][v] =
            fma(to_float(sums[row][v % kVectors]), scales_[v % kVectors], bias[v % kVectors]);
      }
    }
    if (type_ == Type::kFloat32) return store_all(y, out);
    Levels levels[kRows][1];
    if (!is_bias_whole_) {
      NEONRPC_UNROLL
      for (size_t row = 0; row < kRows; ++row) {
        NEONRPC_UNROLL
        for (size_t v = 0; v < kLevelVectors; ++v) y[row][v] += kRounder;
      }
    }
    NEONRPC_UNROLL
    for (size_t row = 0; row < kRows; ++row) levels[row][0] = rounding_.take(y[row]);
    if (rounding_.clamps()) {
      NEONRPC_UNROLL
      for (size_t row = 0; row < kRows; ++row) levels[row][0] = rounding_.clamp(levels[row][0]);
    }
    store_all(levels, out);
  }

  // After all of the block's rows are written.
  void deliver(size_t rows) const {
    if (out_.data == home_.data) return;
    for (size_t row = 0; row < rows; ++row) simd::copy_bytes(out_[row], bytes_, home_[row]);
  }

 private:
  // A file's bias is nearly always a whole number of the sums' units. If the sums start from that,
  // one multiply-add both scales and rounds them.
  void move_bias_into_sums() {
    using namespace simd;
    U32 worst{};
    NEONRPC_UNROLL
    for (size_t v = 0; v < kLevelVectors; ++v) {
      const F32 units = bias_[v] * over_normal(splat(1), at_least(scales_[v], 0x1p-60f));
      const F32 whole = at_least(at_most(units, 0x1p21f), -0x1p21f) + kRounder;
      whole_bias_[v] = I32(whole) - kRounderBits;
      worst = greater(worst, U32(abs(fma(kRounder - whole, scales_[v], bias_[v]))));
    }
    constexpr uint32_t kHarmless = 0x39000000;  // 2^-13 of a step
    is_bias_whole_ = !any_above(worst, kHarmless);
    if (is_bias_whole_) std::fill_n(bias_, kLevelVectors, splat(kRounder));
  }

  template <class Vector, size_t kRows, size_t kVectors>
  NEONRPC_INLINE static void store_all(const Vector (&values)[kRows][kVectors],
                                       Rows<std::byte> out) {
    NEONRPC_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      NEONRPC_UNROLL
      for (size_t v = 0; v < kVectors; ++v)
        simd::store(out[row] + v * sizeof(Vector), values[row][v]);
    }
  }

  simd::F32 scales_[simd::kLevelVectors], bias_[simd::kLevelVectors];
  simd::I32 whole_bias_[simd::kLevelVectors];
  bool is_bias_whole_ = false;
  Rounding rounding_;
  Type type_;
  size_t bytes_;
  Rows<std::byte> home_, out_;
};

// The table, or the residual and the activation, on some columns of a block that is still cached.
inline void finish_block(const IntegerConv& conv, const IntegerOperands& operands, size_t first,
                         size_t pixels, size_t column, size_t columns) {
  if (!operands.table && !operands.residual && conv.activation.is_identity()) return;
  const bool is_one_run = columns == conv.outputs;
  const size_t length = is_one_run ? pixels * columns : columns;
  for (size_t run = 0; run < (is_one_run ? 1 : pixels); ++run) {
    const size_t start = (first + run) * conv.outputs + column;
    if (conv.result == Type::kInt8) {
      int8_t* out = static_cast<int8_t*>(operands.out) + start;
      look_up_levels(operands.table, out, length, out);
      continue;
    }
    float* out = static_cast<float*>(operands.out) + start;
    if (operands.residual) simd::add_onto(out, operands.residual + start, length);
    conv.activation(out, length);
  }
}

}  // namespace neonrpc
