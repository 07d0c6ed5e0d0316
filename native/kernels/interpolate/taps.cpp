#include "kernels/interpolate/taps.h"

#include <algorithm>
#include <cmath>

namespace neonrpc {
namespace {

// Source samples for each output sample.
double step_of(const Axis& axis) {
  return axis.scale > 0 ? 1 / axis.scale : double(axis.in) / axis.out;
}

// The source position of each output in turn, rounded step by step as the chosen library does.
class Positions {
 public:
  Positions(const Axis& axis, const ResizeRules& rules)
      : axis_(axis), rules_(rules), step_(step_of(axis)) {
    if (rules.coordinates == Coordinates::kAlignCorners) {
      step_ = axis.out == 1 ? 0 : double(axis.in - 1) / double(axis.out - 1);
    } else if (rules.library == Library::kOpenCv && axis.scale == 0) {
      step_ = 1 / (double(axis.out) / axis.in);
    } else if (rules.library == Library::kPaddle && axis.out == 1) {
      step_ = 0;
    }
    running_ = step_ / 2;
  }

  double step() const { return step_; }

  double next() {
    const double d = double(index_++);
    switch (rules_.coordinates) {
      case Coordinates::kAsymmetric:
        return scaled(d);
      case Coordinates::kAlignCorners:
        return aligned(d);
      case Coordinates::kHalfPixelSymmetric:
        return symmetric(d);
      case Coordinates::kPytorchHalfPixel:
        if (axis_.out == 1) return 0;
        [[fallthrough]];
      default:
        return centred(d);
    }
  }

 private:
  bool nearest() const { return rules_.filter == Filter::kNearest; }
  float onnx_scale() const {
    return axis_.scale > 0 ? float(axis_.scale) : float(axis_.out) / float(axis_.in);
  }

  double scaled(double d) const {
    switch (rules_.library) {
      case Library::kNone:
        return nearest() ? float(d) * float(step_) : d * step_;
      case Library::kOpenCv:
      case Library::kPillow:
        return d * step_;
      case Library::kOnnx:
        return float(d) / onnx_scale();
      default:
        return float(d) * float(step_);
    }
  }

  double aligned(double d) const {
    if (rules_.library == Library::kTorch && rules_.antialias) return scaled(d + 0.5) - 0.5;
    if (rules_.library != Library::kOnnx) return scaled(d);
    if (axis_.out == 1) return 0;
    return float(d) * float(axis_.in - 1) / float(axis_.out - 1);
  }

  double symmetric(double d) const {
    if (rules_.library != Library::kOnnx)
      return (axis_.in - axis_.out * step_) / 2 + scaled(d + 0.5) - 0.5;
    const float adjustment = float(axis_.out) / (onnx_scale() * float(axis_.in));
    return float(float(axis_.in) / 2 * (1 - adjustment) + (d + 0.5) / onnx_scale() - 0.5);
  }

  double centred(double d) {
    if (rules_.library == Library::kPillow && nearest()) {
      const double centre = running_;
      running_ += step_;
      return centre - 0.5;
    }
    if (rules_.library == Library::kTorch && !nearest() && !rules_.antialias) {
      return std::fma(float(d + 0.5), float(step_), -0.5f);
    }
    return scaled(d + 0.5) - 0.5;
  }

  const Axis& axis_;
  const ResizeRules& rules_;
  double step_, running_;
  size_t index_ = 0;
};

double round_position(double position, const ResizeRules& rules) {
  const double tie = rules.library == Library::kOnnx ? 1e-6 : 0;  // onnxruntime's tolerance
  switch (rules.rounding) {
    case Rounding::kFloor:
      return std::floor(position);
    case Rounding::kCeil:
      return std::ceil(position);
    case Rounding::kHalfDown:
      return std::ceil(position - 0.5 - tie);
    default:
      return std::floor(position + 0.5 + tie);
  }
}

double filter_weight(const ResizeRules& rules, double distance) {
  const double x = std::abs(distance), a = rules.cubic_coefficient;
  if (rules.filter == Filter::kLinear) return std::max(1 - x, 0.0);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

// Antialiasing widens the filter by the factor that the axis shrinks.
double stretch_of(const Axis& axis, const ResizeRules& rules) {
  if (!rules.antialias) return 1;
  return std::max(rules.library == Library::kTorch ? Positions(axis, rules).step() : step_of(axis),
                  1.0);
}

double radius_of(const Axis& axis, const ResizeRules& rules) {
  return (rules.filter == Filter::kCubic ? 2 : 1) * stretch_of(axis, rules);
}

bool is_unchanged(const Axis& axis, const ResizeRules& rules) {
  return axis.in == axis.out && (axis.in == 1 || Positions(axis, rules).step() == 1);
}

}  // namespace

size_t tap_count(const Axis& axis, const ResizeRules& rules) {
  if (rules.filter == Filter::kNearest || is_unchanged(axis, rules)) return 1;
  return size_t(std::ceil(2 * radius_of(axis, rules)));
}

Taps make_taps(const Context& context, const Axis& axis, const ResizeRules& rules) {
  Taps taps{tap_count(axis, rules), {}, {}};
  taps.source.resize(axis.out * taps.width);
  Positions positions(axis, rules);
  const double last = double(axis.in - 1);
  const auto inside = [&](double index) { return uint32_t(std::clamp(index, 0.0, last)); };
  if (rules.filter == Filter::kNearest) {
    for (uint32_t& source : taps.source) source = inside(round_position(positions.next(), rules));
    return taps;
  }

  taps.weight.assign(taps.source.size(), 1);
  if (taps.width == 1) {
    for (size_t d = 0; d < axis.out; ++d) taps.source[d] = uint32_t(d);
    return taps;
  }

  const double radius = radius_of(axis, rules), shrink = 1 / stretch_of(axis, rules);
  std::vector<double> weights(taps.width);
  for (size_t d = 0; d < axis.out; ++d) {
    if (d % 4096 == 0) context.stop_if_cancelled();
    const double position = positions.next(), first = std::floor(position - radius) + 1;
    double total = 0;
    for (size_t t = 0; t < taps.width; ++t) {
      const bool dropped = rules.exclude_outside && (first + t < 0 || first + t > last);
      total += weights[t] = dropped ? 0 : filter_weight(rules, (first + t - position) * shrink);
    }
    if (total == 0) total = weights[0] = 1;  // every tap was dropped: take the edge
    for (size_t t = 0; t < taps.width; ++t) {
      double weight = weights[t] / total;
      if (rules.fixed_point) weight = std::round(weight * 0x1p22) * 0x1p-22;
      taps.weight[d * taps.width + t] = float(weight);
      // An unused tap reads the nearest sample, so that a NaN further off cannot leak in.
      taps.source[d * taps.width + t] =
          inside(weight == 0 ? std::floor(position + 0.5) : first + t);
    }
  }
  return taps;
}

}  // namespace neonrpc
