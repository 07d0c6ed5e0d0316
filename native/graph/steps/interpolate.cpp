#include <cmath>

#include "graph/steps.h"
#include "graph/steps/lazy.h"

namespace neonrpc {
namespace {

size_t capped(double bytes) { return size_t(std::min(bytes, 0x1p50)); }

template <class Pixel>
SharedStep resize_pixels(const Resize& resize, Type type) {
  const auto run = [resize, lazy = Lazy<Resizer<Pixel>>()](const Context& context, Operands at,
                                                           Scratch scratch) {
    lazy.get([&] { return Resizer<Pixel>::make(context, resize); })
        .run(context, at.as<Pixel>(0), at.as<Pixel>(1), scratch);
  };
  const size_t in = resize.planes * resize.vertical.in * resize.in_row();
  const size_t out = resize.planes * resize.vertical.out * resize.out_row();
  return share({{{type, in * sizeof(Pixel)}, {type, out * sizeof(Pixel)}},
                4.0 * (in + out) + resize.table_bytes(),
                {0, capped(resize.scratch_bytes())},
                run,
                capped(resize.table_bytes())});
}

void check_sizes(const Resize& resize) {
  require(resize.planes > 0 && resize.channels > 0, "the images are empty");
  require(std::abs(resize.rules.cubic_coefficient) <= 16, "the cubic coefficient is out of range");
  for (const Axis& axis : {resize.vertical, resize.horizontal}) {
    require(axis.in > 0 && axis.out > 0 && std::max(axis.in, axis.out) < size_t(1) << 31,
            "an axis is empty or too long");
    require(axis.scale == 0 || (axis.in * axis.scale >= 0.25 && axis.scale < 0x1p32),
            "the scale is out of range");
  }
  require(std::max(resize.in_row(), resize.out_row()) < size_t(1) << 31, "a row is too long");
}

}  // namespace

SharedStep resize_step(Resize resize, Type type) {
  if (type != Type::kUint8 && type != Type::kFloat32) {
    require(resize.rules.filter == Filter::kNearest, "no resizing for this type");
    resize.channels *= size_of(type);  // it moves their bytes
  }
  check_sizes(resize);
  return type == Type::kFloat32 ? resize_pixels<float>(resize, type)
                                : resize_pixels<uint8_t>(resize, type);
}

SharedStep picture_step(const Picture& picture) {
  const Resize& resize = picture.resize;
  const Axis &down = resize.vertical, &across = resize.horizontal;
  check_sizes(resize);
  require(picture.type == Type::kUint8 || picture.type == Type::kFloat32, "wrong type of result");
  if (picture.format == PixelFormat::kPacked) {
    require(picture.stride >= resize.in_row(), "the rows overlap");
  } else {
    const size_t least = picture.format == PixelFormat::kYuyv ? 2 * across.in : across.in;
    require(resize.channels == 3 && across.in % 2 == 0 && picture.stride >= least &&
                (picture.format == PixelFormat::kYuyv || down.in % 2 == 0),
            "the frame has the wrong size");
  }
  require(picture.is_scaled() ? resize.rules.filter == Filter::kLinear && !resize.rules.antialias
                              : down.in == down.out,
          "the filter must have two taps");
  for (const auto& [span, axis] : {std::pair(picture.rows, down), {picture.columns, across}}) {
    require(span.count > 0 && span.first + span.count <= axis.out &&
                span.before + span.count <= span.total,
            "the window is out of range");
  }
  const auto run = [picture, lazy = Lazy<Painter>()](const Context& context, Operands at,
                                                     Scratch scratch) {
    lazy.get([&] { return Painter::make(context, picture); })
        .run(context, at.as<uint8_t>(0), at[1], at.addresses[2], scratch);
  };
  return share({{elements(Type::kUint8, resize.planes * picture.source_bytes()),
                 optional_floats(256 * resize.channels),
                 elements(picture.type, resize.planes * picture.result_size())},
                picture.work(),
                picture.scratch_size(),
                run,
                picture.is_scaled() ? capped(resize.table_bytes()) : 0});
}

}  // namespace neonrpc
