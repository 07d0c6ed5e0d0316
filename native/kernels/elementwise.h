// The elementwise functions, over runs of floats.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace neonrpc {

// out[i] = f(in[0][i], ...) for i below `count`. `out` may be one of the inputs.
using Elementwise = void (*)(size_t count, float* out, const float* const* in);

struct Function {
  std::string_view name;
  size_t arity;
  Elementwise run;
};

// Throws std::invalid_argument for an unknown name.
const Function& find_function(std::string_view name);

// A unary function that is usually applied in place, and then skipped if it is "identity".
class Activation {
 public:
  Activation() = default;
  explicit Activation(std::string_view name);

  bool is_identity() const { return run_ == nullptr; }
  void operator()(float* values, size_t count) const {
    if (run_) run_(count, values, &values);
  }
  void operator()(const float* values, size_t count, float* out) const {
    run_ ? run_(count, out, &values) : void(std::copy_n(values, count, out));
  }

 private:
  Elementwise run_ = nullptr;
};

}  // namespace neonrpc
