#include <cmath>
#include <mutex>

#include "graph/steps.h"

namespace neonrpc {
namespace {

size_t capped(double bytes) { return size_t(std::min(bytes, 0x1p50)); }

// The tables can be large, so they wait for the first run, by when they have been admitted.
template <class Pixel>
class LazyResizer {
 public:
  const Resizer<Pixel>& get(const Context& context, const Resize& resize) {
    const std::lock_guard lock(mutex_);
    if (!resizer_) resizer_ = Resizer<Pixel>::make(context, resize);
    return *resizer_;
  }

 private:
  std::mutex mutex_;
  std::unique_ptr<Resizer<Pixel>> resizer_;
};

template <class Pixel>
SharedStep resize_pixels(const Resize& resize, Type type) {
  const auto run = [resize, lazy = std::make_shared<LazyResizer<Pixel>>()](
                       const Context& context, Operands at, Scratch scratch) {
    lazy->get(context, resize).run(context, at.as<Pixel>(0), at.as<Pixel>(1), scratch);
  };
  const size_t in = resize.planes * resize.vertical.in * resize.in_row();
  const size_t out = resize.planes * resize.vertical.out * resize.out_row();
  return share({{{type, in * sizeof(Pixel)}, {type, out * sizeof(Pixel)}},
                4.0 * (in + out) + resize.table_bytes(),
                {0, capped(resize.scratch_bytes())},
                run,
                capped(resize.table_bytes())});
}

}  // namespace

SharedStep resize_step(Resize resize, Type type) {
  if (type != Type::kUint8 && type != Type::kFloat32) {
    require(resize.rules.filter == Filter::kNearest, "no resizing for this type");
    resize.channels *= size_of(type);  // it moves their bytes
  }
  require(resize.planes > 0 && resize.channels > 0, "the images are empty");
  require(std::abs(resize.rules.cubic_coefficient) <= 16, "the cubic coefficient is out of range");
  for (const Axis& axis : {resize.vertical, resize.horizontal}) {
    require(axis.in > 0 && axis.out > 0 && std::max(axis.in, axis.out) < size_t(1) << 31,
            "an axis is empty or too long");
    require(axis.scale == 0 || (axis.in * axis.scale >= 0.25 && axis.scale < 0x1p32),
            "the scale is out of range");
  }
  require(std::max(resize.in_row(), resize.out_row()) < size_t(1) << 31, "a row is too long");
  return type == Type::kFloat32 ? resize_pixels<float>(resize, type)
                                : resize_pixels<uint8_t>(resize, type);
}

}  // namespace neonrpc
