#include "kernels/peak.h"

#include <atomic>

#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

// Enough to cover the latency of every FMA unit, and few enough to stay in registers.
constexpr int kChains = 12;

template <class Update>
float run_chains(size_t rounds, Update update) {
  F32 sums[kChains];
  NEONRPC_UNROLL
  for (int i = 0; i < kChains; ++i) sums[i] = splat(float(i));
  for (size_t round = 0; round < rounds; ++round) {
    NEONRPC_UNROLL
    for (int i = 0; i < kChains; ++i) sums[i] = update(sums[i], round * kChains + i);
  }
  F32 total{};
  NEONRPC_UNROLL
  for (int i = 0; i < kChains; ++i) total += sums[i];
  return total[0];
}

}  // namespace

double spin_fma(const Context& context, double flops) {
  constexpr size_t kRounds = 1 << 14;
  constexpr double kPerTask = 2.0 * kRounds * kChains * kLanes;
  const size_t tasks = context.threads() * (size_t(flops / kPerTask) + 1);
  std::atomic<float> sink{1};
  parallel_for(context, context.threads(), tasks, [&](size_t) {
    const F32 factor = splat(sink > 0 ? 1e-3f : 1);
    sink = run_chains(kRounds, [&](F32 sum, size_t) { return fma(factor, factor, sum); });
  });
  return tasks * kPerTask;
}

double stream_read(const Context& context, const float* values, size_t count, size_t passes) {
  const size_t rounds = count / (kChains * kLanes * context.threads());
  std::atomic<float> sink{0};
  parallel_for(context, context.threads(), context.threads(), [&](size_t part) {
    const float* from = values + part * rounds * kChains * kLanes;
    for (size_t pass = 0; pass < passes; ++pass) {
      context.stop_if_cancelled();
      sink = run_chains(rounds, [&](F32 sum, size_t i) { return sum + load(from + i * kLanes); });
    }
  });
  return double(passes) * rounds * kChains * kBytes * context.threads();
}

}  // namespace neonrpc
