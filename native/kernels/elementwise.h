// The elementwise functions, over runs of floats.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "kernels/types.h"

namespace neonrpc {

// What shapes a curve, such as the slope of leaky_relu. Most functions ignore them.
struct Parameters {
  float alpha = 0, beta = 0;
};

// out[i] = f(in[0][i], ...) for i below `count`. `out` may be one of the inputs.
template <class Real>
using ElementwiseOf = void (*)(size_t count, Real* out, const Real* const* in, Parameters);
using Elementwise = ElementwiseOf<float>;

struct Function {
  std::string_view name;
  size_t arity;
  Elementwise run;
};

// Throws std::invalid_argument for an unknown name.
const Function& find_function(std::string_view name);

// Whether this back end and this processor have the kernels that take a Half.
bool computes_in_halves();
// Null for a function that needs float32.
ElementwiseOf<Half> find_half_function(std::string_view name);

// A unary function that is usually applied in place, and then skipped if it is "identity".
class Activation {
 public:
  Activation() = default;
  explicit Activation(std::string_view name, Parameters parameters = {});

  bool is_identity() const { return run_ == nullptr; }
  // If so it is at_most(rectify(x), ceiling()), which a kernel can apply in its registers.
  bool rectifies() const { return ceiling_ > 0; }
  float ceiling() const { return ceiling_; }
  bool takes_halves() const { return is_identity() || run_halves_; }

  void operator()(float* values, size_t count) const {
    if (run_) run_(count, values, &values, parameters_);
  }
  void operator()(Half* values, size_t count) const {
    if (run_halves_) run_halves_(count, values, &values, parameters_);
  }
  void operator()(const float* values, size_t count, float* out) const {
    run_ ? run_(count, out, &values, parameters_) : void(std::copy_n(values, count, out));
  }

 private:
  Elementwise run_ = nullptr;
  ElementwiseOf<Half> run_halves_ = nullptr;
  Parameters parameters_;
  float ceiling_ = 0;
};

}  // namespace neonrpc
