// Writes a picture's result a row at a time, with its padding, in its layout and its type.
#pragma once

#include "kernels/picture.h"
#include "kernels/transpose.h"
#include "simd/levels.h"

namespace neonrpc::NEONRPC_ISA {

class Canvas {
 public:
  Canvas(const Picture& picture, const float* table, void* out)
      : picture_(picture),
        table_(table),
        out_(out),
        planes_(picture.channels_first ? picture.resize.channels : 1),
        woven_(picture.resize.channels / planes_) {}

  // Rows are numbered through the whole batch.
  void pad_row(size_t row) const {
    for (size_t plane = 0; plane < planes_; ++plane) {
      pad(plane, start_of(row, plane), picture_.columns.total);
    }
  }

  // `line` is in `planes` planes. `spare` has room for as many bytes.
  void write_row(size_t row, Rows<const uint8_t> line, size_t planes, uint8_t* spare) const {
    const auto [first, count, before, total] = picture_.columns;
    if (planes > planes_) {
      neonrpc::transpose(line, planes, count, Rows<uint8_t>{spare, planes});
    } else if (planes < planes_) {
      neonrpc::transpose({line.data, planes_}, count, planes_, Rows<uint8_t>{spare, count});
    }
    if (planes != planes_) line = {spare, count};
    for (size_t plane = 0; plane < planes_; ++plane) {
      const size_t start = start_of(row, plane);
      pad(plane, start, before);
      write(plane, start + before * woven_, line[plane], count * woven_);
      pad(plane, start + (before + count) * woven_, total - before - count);
    }
  }

 private:
  size_t start_of(size_t row, size_t plane) const {
    const size_t height = picture_.rows.total;
    const size_t line = (row / height * planes_ + plane) * height + row % height;
    return line * picture_.columns.total * woven_;
  }

  void pad(size_t plane, size_t start, size_t pixels) const {
    const uint8_t fill = picture_.fill;
    if (pixels == 0) return;
    if (picture_.type == Type::kUint8) {
      return fill_bytes(int8_t(fill), pixels * woven_, static_cast<uint8_t*>(out_) + start);
    }
    float* out = static_cast<float*>(out_) + start;
    if (!table_) return fill_floats(float(fill), pixels * woven_, out);
    if (woven_ == 1) return fill_floats(table_[256 * plane + fill], pixels, out);
    for (size_t channel = 0; channel < woven_; ++channel) {
      const float value = table_[256 * channel + fill];
      for (size_t i = 0; i < pixels; ++i) out[i * woven_ + channel] = value;
    }
  }

  void write(size_t plane, size_t start, const uint8_t* bytes, size_t count) const {
    if (picture_.type == Type::kUint8) {
      return void(std::memcpy(static_cast<uint8_t*>(out_) + start, bytes, count));
    }
    float* out = static_cast<float*>(out_) + start;
    if (!table_) return widen_bytes(bytes, count, out);
    if (woven_ == 1) return look_up(table_ + 256 * plane, bytes, count, out);
    for (size_t channel = 0, step = woven_; channel < step; ++channel) {
      const float* table = table_ + 256 * channel;
      for (size_t i = channel; i < count; i += step) out[i] = table[bytes[i]];
    }
  }

  static void widen_bytes(const uint8_t* bytes, size_t count, float* out) {
    size_t i = 0;
    for (; i + kBytes <= count; i += kBytes) {
      I32 levels[4];
      load_levels(bytes + i, levels);
      NEONRPC_UNROLL
      for (size_t part = 0; part < 4; ++part)
        store(out + i + part * kLanes, to_float(levels[part]));
    }
    for (; i < count; ++i) out[i] = bytes[i];
  }

  // One load serves eight indices, since loads are what a board's core is short of here.
  static void look_up(const float* table, const uint8_t* bytes, size_t count, float* out) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const uint64_t word = load<uint64_t>(bytes + i);
      const auto entry = [&](size_t byte) {
        return uint64_t(load<uint32_t>(table + (word >> 8 * byte & 255)));
      };
      uint64_t pairs[4];
      NEONRPC_UNROLL
      for (size_t j = 0; j < 4; ++j) pairs[j] = entry(2 * j) | entry(2 * j + 1) << 32;
      NEONRPC_UNROLL
      for (size_t j = 0; j < 4; ++j) store(out + i + 2 * j, pairs[j]);
    }
    for (; i < count; ++i) out[i] = table[bytes[i]];
  }

  const Picture& picture_;
  const float* table_;
  void* out_;
  size_t planes_, woven_;  // the channels are in planes, or are woven into one
};

}  // namespace neonrpc::NEONRPC_ISA
