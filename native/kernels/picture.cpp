#include "kernels/picture.h"

#include "kernels/interpolate/linear_bytes.h"
#include "kernels/picture/canvas.h"
#include "kernels/picture/yuv.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

// A group of source rows is scaled across while the last of the group before is still in use.
constexpr size_t kRingRows = 2 * kGatherRows;

// Until they are written, rows that come from YUV are in three planes, and others in one.
struct RowSizes {
  explicit RowSizes(const Picture& picture)
      : planes(picture.format == PixelFormat::kPacked ? 1 : 3),
        woven(picture.resize.channels / planes),
        source(planes > 1 ? round_up(picture.resize.horizontal.in, kCacheLine) : 0),
        scaled(round_up(picture.columns.count * woven, kCacheLine)) {}

  size_t converted_bytes() const { return kGatherRows * planes * source; }
  size_t ring_bytes() const { return kRingRows * planes * scaled * sizeof(int16_t); }
  size_t line_bytes() const { return planes * scaled; }

  size_t planes, woven, source, scaled;
};

Taps taps_within(const Context& context, const Axis& axis, const ResizeRules& rules, Span span) {
  Taps taps = make_taps(context, axis, rules);
  const auto cut = [&](auto& list) {
    list.resize((span.first + span.count) * taps.width);
    list.erase(list.begin(), list.begin() + span.first * taps.width);
  };
  cut(taps.source), cut(taps.weight);
  return taps;
}

class RowPainter final : public Painter {
 public:
  RowPainter(const Context& context, const Picture& picture)
      : picture_(picture), sizes_(picture), yuv_(picture) {
    if (!picture.is_scaled()) return;
    Resize part = picture.resize;
    const Taps across = taps_within(context, part.horizontal, part.rules, picture.columns);
    down_ = taps_within(context, part.vertical, part.rules, picture.rows);
    part.horizontal.out = picture.columns.count, part.channels = sizes_.woven;
    across_.emplace(part, across);
    needed_ = down_.source;
    std::sort(needed_.begin(), needed_.end());
    needed_.erase(std::unique(needed_.begin(), needed_.end()), needed_.end());
    for (uint32_t& source : down_.source) {
      source = uint32_t(std::lower_bound(needed_.begin(), needed_.end(), source) - needed_.begin());
    }
    needed_.resize(needed_.size() + kGatherRows, needed_.back());
  }

  void run(const Context& context, const uint8_t* x, const float* table, void* out,
           Scratch scratch) const override {
    const Canvas canvas(picture_, table, out);
    const size_t height = picture_.rows.total, rows = picture_.resize.planes * height;
    const auto band = [&](size_t begin, size_t end, size_t worker) {
      uint8_t* converted = scratch.of<uint8_t>(worker);
      uint8_t* ring = converted + sizes_.converted_bytes();
      uint8_t *line = ring + sizes_.ring_bytes(), *spare = line + sizes_.line_bytes();
      Room room{converted, reinterpret_cast<int16_t*>(ring), line, 0};
      for (size_t row = begin; row < end; ++row) {
        const size_t y =
            row % height - picture_.rows.before;  // which wraps round above the picture
        if (y >= picture_.rows.count) {
          canvas.pad_row(row);
          continue;
        }
        if (y == 0) room.ready = 0;
        const uint8_t* image = x + row / height * picture_.source_bytes();
        canvas.write_row(row, across_ ? scaled_row(image, y, room) : plain_row(image, y, room),
                         sizes_.planes, spare);
      }
    };
    const size_t longest = size_t(std::max(8.0, 0x1p25 / picture_.work() * rows));
    parallel_ranges(context, threads_for(context, picture_.work()), rows, longest, band);
  }

 private:
  struct Room {
    uint8_t* converted;
    int16_t* ring;
    uint8_t* line;
    size_t ready;  // the places in `needed_` below this have been through the ring
  };

  Rows<const uint8_t> source_row(const uint8_t* image, size_t row, uint8_t* converted) const {
    if (picture_.format == PixelFormat::kPacked) return {image + row * picture_.stride, 0};
    yuv_.convert(image, row, {converted, sizes_.source});
    return {converted, sizes_.source};
  }

  Rows<const uint8_t> plain_row(const uint8_t* image, size_t y, const Room& room) const {
    return source_row(image, picture_.rows.first + y, room.converted)
        .from(0, picture_.columns.first * sizes_.woven);
  }

  Rows<const uint8_t> scaled_row(const uint8_t* image, size_t y, Room& room) const {
    const size_t taps = down_.width, planes = sizes_.planes;
    const uint32_t* places = &down_.source[y * taps];
    const auto slot = [&](size_t place, size_t plane) {
      return room.ring + (place % kRingRows * planes + plane) * sizes_.scaled;
    };
    room.ready = std::max<size_t>(room.ready, places[0]);
    for (; room.ready <= places[taps - 1]; room.ready += kGatherRows) {
      Rows<const uint8_t> sources[kGatherRows];
      for (size_t i = 0; i < kGatherRows; ++i) {
        uint8_t* converted = room.converted + i * planes * sizes_.source;
        sources[i] = source_row(image, needed_[room.ready + i], converted);
      }
      for (size_t plane = 0; plane < planes; ++plane) {
        const uint8_t* rows[kGatherRows];
        int16_t* slots[kGatherRows];
        for (size_t i = 0; i < kGatherRows; ++i) {
          rows[i] = sources[i][plane], slots[i] = slot(room.ready + i, plane);
        }
        (*across_)(rows, slots, nullptr);
      }
    }
    for (size_t plane = 0; plane < planes; ++plane) {
      VerticalBytes::run([&](size_t tap) { return slot(places[tap], plane); },
                         &down_.weight[y * taps], taps, picture_.columns.count * sizes_.woven,
                         room.line + plane * sizes_.scaled);
    }
    return {room.line, sizes_.scaled};
  }

  Picture picture_;
  RowSizes sizes_;
  YuvRows yuv_;
  std::optional<HorizontalBytes> across_;
  Taps down_;  // a source is a place in `needed_`, the list of source rows in use
  std::vector<uint32_t> needed_;
};

}  // namespace

ScratchSize Picture::scratch_size() const {
  const RowSizes sizes(*this);
  return {0, sizes.converted_bytes() + sizes.ring_bytes() + 2 * sizes.line_bytes()};
}

std::unique_ptr<Painter> Painter::make(const Context& context, const Picture& picture) {
  return std::make_unique<RowPainter>(context, picture);
}

}  // namespace neonrpc
