#include <cmath>

#include "kernels/typed/functions.h"

namespace neonrpc {
namespace {

using namespace NEONRPC_ISA::typed;

template <class T>
T sub(T a, T b) {
  return T(Wrapping<T>(a) - Wrapping<T>(b));
}

// The least number over -1 overflows, which would trap.
template <class T>
bool is_minus_one(T divisor) {
  if (divisor == 0) throw BeyondRange("it divides an integer by 0");
  return std::is_signed_v<T> && divisor == T(-1);
}

template <class T>
T quotient(T a, T b) {
  return is_minus_one(b) ? sub(T(0), a) : T(a / b);
}

template <class T>
T remainder(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return std::fmod(a, b);
  } else {
    return is_minus_one(b) ? T(0) : T(a % b);
  }
}

template <class T>
T modulo(T a, T b) {
  const T left = remainder<T>(a, b);
  return left != 0 && (left > 0) != (b > 0) ? T(left + b) : left;
}

template <class T>
T power(T base, T exponent) {
  if (int64_t(exponent) < 0) {
    if (is_minus_one(base)) return exponent % 2 ? base : T(1);
    return base == 1;
  }
  T result = 1;
  for (; exponent > 0; exponent >>= 1, base = mul(base, base)) {
    if (exponent & 1) result = mul(result, base);
  }
  return result;
}

template <class T>
T shift_left(T a, T bits) {
  const Wrapping<T> by = Wrapping<T>(bits), moved = Wrapping<T>(a) << by % (8 * sizeof(T));
  return by < 8 * sizeof(T) ? T(moved) : T(0);
}

template <class T>
T shift_right(T a, T bits) {
  constexpr Wrapping<T> kLast = 8 * sizeof(T) - 1;
  const Wrapping<T> by = Wrapping<T>(bits);
  const T moved = T(a >> minimum(by, kLast));
  return by <= kLast || std::is_signed_v<T> ? moved : T(0);
}

// clang-format off
template <class T> T both(T a, T b) { return a & b; }
template <class T> T either(T a, T b) { return a | b; }
template <class T> T just_one(T a, T b) { return a ^ b; }
template <class T> uint8_t equal(T a, T b) { return a == b; }
template <class T> uint8_t less(T a, T b) { return a < b; }
template <class T> uint8_t less_equal(T a, T b) { return a <= b; }
template <class T> T where(uint8_t mask, T a, T b) { return mask ? a : b; }
// clang-format on

template <auto kFunction>
uint8_t of_bools(uint8_t a, uint8_t b) {
  return kFunction(a != 0, b != 0);
}

TypedLoop find_for_bools(std::string_view name) {
  if (name == "and") return loop<of_bools<both<uint8_t>>>;
  if (name == "or") return loop<of_bools<either<uint8_t>>>;
  if (name == "xor") return loop<of_bools<just_one<uint8_t>>>;
  if (name == "equal") return loop<of_bools<equal<uint8_t>>>;
  if (name == "less") return loop<of_bools<less<uint8_t>>>;
  if (name == "less_equal") return loop<of_bools<less_equal<uint8_t>>>;
  unknown(name);
}

template <class T>
TypedLoop find_for(std::string_view name) {
  if (name == "equal") return loop<equal<T>>;
  if (name == "less") return loop<less<T>>;
  if (name == "less_equal") return loop<less_equal<T>>;
  if (name == "fmod") return loop<remainder<T>>;
  if constexpr (!kIsFloat<T>) {
    if (name == "add") return loop<add<T>>;
    if (name == "sub") return loop<sub<T>>;
    if (name == "mul") return loop<mul<T>>;
    if (name == "div") return loop<quotient<T>>;
    if (name == "mod") return loop<modulo<T>>;
    if (name == "pow") return loop<power<T>>;
    if (name == "minimum") return loop<minimum<T>>;
    if (name == "maximum") return loop<maximum<T>>;
    if (name == "and") return loop<both<T>>;
    if (name == "or") return loop<either<T>>;
    if (name == "xor") return loop<just_one<T>>;
    if (name == "shift_left") return loop<shift_left<T>>;
    if (name == "shift_right") return loop<shift_right<T>>;
  }
  unknown(name);
}

}  // namespace

TypedLoop find_exact(std::string_view name, Type type) {
  if (type == Type::kBool) return find_for_bools(name);
  return with_number(type, [name](auto x) { return find_for<decltype(x)>(name); });
}

TypedLoop find_where(Type type) {
  return with_size(size_of(type), [](auto x) -> TypedLoop { return loop<where<decltype(x)>>; });
}

}  // namespace neonrpc
