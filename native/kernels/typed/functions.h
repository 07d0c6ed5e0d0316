// Functions of single elements that several kernels share, and the loop that applies one.
#pragma once

#include <limits>
#include <string>
#include <type_traits>
#include <utility>

#include "kernels/typed.h"

// In the instruction set's namespace, so that the linker keeps each one's code apart.
namespace neonrpc::NEONRPC_ISA::typed {

template <class T>
inline constexpr bool kIsFloat = std::is_floating_point_v<T>;

// In which arithmetic wraps round, where the signed type's would be undefined.
template <class T>
using Wrapping =
    std::conditional_t<kIsFloat<T>, T, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

template <class T>
T add(T a, T b) {
  return T(Wrapping<T>(a) + Wrapping<T>(b));
}

template <class T>
T mul(T a, T b) {
  return T(Wrapping<T>(a) * Wrapping<T>(b));
}

// These two pass NaN on from either side.
template <class T>
T minimum(T a, T b) {
  return (b < a) | (b != b) ? b : a;
}

template <class T>
T maximum(T a, T b) {
  return (b > a) | (b != b) ? b : a;
}

template <auto kFunction, class Out, class... In>
void apply_each(size_t count, Out* __restrict out, const In*... in) {
  for (size_t i = 0; i < count; ++i) out[i] = kFunction(in[i]...);
}

template <auto kFunction, class Out, class... In, size_t... kOperand>
void apply_to(size_t count, void* out, const void* const* in, Out (*)(In...),
              std::index_sequence<kOperand...>) {
  apply_each<kFunction>(count, static_cast<Out*>(out), static_cast<const In*>(in[kOperand])...);
}

template <class Out, class... In>
constexpr auto operands_of(Out (*)(In...)) {
  return std::index_sequence_for<In...>();
}

// The TypedLoop of a function.
template <auto kFunction>
void loop(size_t count, void* out, const void* const* in) {
  apply_to<kFunction>(count, out, in, kFunction, operands_of(kFunction));
}

[[noreturn]] inline void unknown(std::string_view name) {
  throw std::logic_error("no " + std::string(name) + " for this type");
}

}  // namespace neonrpc::NEONRPC_ISA::typed
