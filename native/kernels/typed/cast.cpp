#include "kernels/typed/functions.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;
using namespace simd::typed;

template <class To>
To saturated(float x) {
  using Limits = std::numeric_limits<To>;
  constexpr float kBeyond = float(uint64_t(1) << Limits::digits);
  constexpr float kLeast = float(Limits::min()), kMost = kBeyond * (1 - 0x1p-24f);
  float held = x == x ? x : 0;
  held = held < kLeast ? kLeast : held;
  held = held > kMost ? kMost : held;
  if constexpr (sizeof(To) == 1) return To(int32_t(held));
  const To cut = To(held);
  return x >= kBeyond ? Limits::max() : cut;
}

template <class From, class To>
To convert(From x) {
  if constexpr (kIsFloat<From> && !kIsFloat<To>) return saturated<To>(x);
  return To(x);
}

template <class From, class To>
To truth(From x) {
  return To(uint8_t(x != 0));
}

void from_halves(size_t count, void* out, const void* const* in) {
  const uint16_t* from = static_cast<const uint16_t*>(in[0]);
  float* to = static_cast<float*>(out);
  for (; count >= kLanes; count -= kLanes, from += kLanes, to += kLanes) {
    store(to, load_halves(from));
  }
  uint16_t last[kLanes] = {};
  std::copy_n(from, count, last);
  if (count > 0) store_first(to, load_halves(last), count);
}

void to_halves(size_t count, void* out, const void* const* in) {
  const float* from = static_cast<const float*>(in[0]);
  uint16_t* to = static_cast<uint16_t*>(out);
  for (; count >= kLanes; count -= kLanes, from += kLanes, to += kLanes) {
    store_halves(to, load(from));
  }
  if (count == 0) return;
  uint16_t last[kLanes];
  store_halves(last, load_first(from, count));
  std::copy_n(last, count, to);
}

}  // namespace

TypedLoop find_cast(Type from, Type to) {
  if (from == Type::kFloat16 && to == Type::kFloat32) return from_halves;
  if (from == Type::kFloat32 && to == Type::kFloat16) return to_halves;
  if (from == Type::kInt16 && to == Type::kFloat32) return loop<convert<int16_t, float>>;
  if (from == Type::kBool) {
    return with_number(to, [](auto y) -> TypedLoop { return loop<truth<uint8_t, decltype(y)>>; });
  }
  return with_number(from, [to](auto x) -> TypedLoop {
    using From = decltype(x);
    if (to == Type::kBool) return loop<truth<From, uint8_t>>;
    return with_number(to, [](auto y) -> TypedLoop { return loop<convert<From, decltype(y)>>; });
  });
}

}  // namespace neonrpc
