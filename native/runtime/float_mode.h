// Some libraries leave a thread flushing subnormals to zero, which would change results.
#pragma once

#include <cfenv>
#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace neonrpc {

// While it lives, this thread rounds to nearest and keeps subnormals.
class StandardFloatMode {
 public:
  StandardFloatMode() : before_(read()) {
    if (before_ & kUnusual) write(before_ & ~kUnusual);
  }
  ~StandardFloatMode() {
    if (before_ & kUnusual) write(before_);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kUnusual = 0xe040;  // MXCSR: FTZ, the rounding control, DAZ
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kUnusual = 0x7c00000;  // FPCR: AHP, DN, FZ, RMode
  static uint64_t read() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kUnusual = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif

  uint64_t before_;
};

// Whether any arithmetic has overflowed since the last call, on this thread or in a job of its own.
inline bool take_overflow() {
  if (!std::fetestexcept(FE_OVERFLOW)) return false;
  std::feclearexcept(FE_OVERFLOW);
  return true;
}
inline void note_overflow() { std::feraiseexcept(FE_OVERFLOW); }

}  // namespace neonrpc
