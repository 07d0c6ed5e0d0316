// Drives the pool from several callers at once. `make sanitize` runs it under ThreadSanitizer, so
// the tasks write plain memory: only the pool's own ordering makes that safe.
#include "runtime/thread_pool.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

namespace {

using namespace neonrpc;

void expect(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(1);
}

template <class Failure, class Work>
bool throws(Work work) {
  try {
    work();
  } catch (const Failure&) {
    return true;
  }
  return false;
}

void each_task_runs_once(size_t threads, size_t count) {
  const Context context(threads);
  std::vector<int> runs(count);
  parallel_ranges(context, threads, count, 7, [&](size_t begin, size_t end) {
    parallel_for(context, threads, end - begin, [&](size_t i) { ++runs[begin + i]; });
  });
  expect(size_t(std::count(runs.begin(), runs.end(), 1)) == count, "each task runs once");
}

void a_failure_reaches_the_caller(size_t threads, size_t failing) {
  const auto task = [&](size_t i) {
    if (i % 16 == failing % 16) throw std::range_error("a task failed");
  };
  expect(throws<std::range_error>([&] { parallel_for(Context(threads), threads, 64, task); }),
         "a failure reaches the caller");
}

void another_thread_cancels(size_t threads) {
  Context context(threads);
  std::thread canceller([&] { context.cancel(); });
  expect(throws<Cancelled>([&] { parallel_for(context, threads, size_t(1) << 60, [](size_t) {}); }),
         "another thread cancels");
  canceller.join();
}

void helpers_take_part() {
  std::atomic<size_t> arrived{0};
  const Context context(4, 60.0);
  parallel_for(context, 4, 4, [&](size_t) {
    for (++arrived; arrived < 4; std::this_thread::yield()) context.stop_if_cancelled();
  });
}

void workers_do_not_share_scratch(size_t threads) {
  std::vector<size_t> scratch(threads);
  parallel_for(Context(threads), threads, 200, [&](size_t, size_t worker) { ++scratch.at(worker); });
  expect(std::accumulate(scratch.begin(), scratch.end(), size_t(0)) == 200, "workers have their own");
}

void call_repeatedly() {
  for (size_t round = 0; round < 400; ++round) {
    const size_t threads = 1 + round % 5;
    each_task_runs_once(threads, round);
    a_failure_reaches_the_caller(threads, round);
    another_thread_cancels(threads);
    workers_do_not_share_scratch(threads);
    // Long enough for the helpers to stop spinning and sleep.
    if (round % 16 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

int main() {
  helpers_take_part();
  call_repeatedly();
  std::vector<std::thread> callers;
  for (int i = 0; i < 3; ++i) callers.emplace_back(call_repeatedly);
  for (std::thread& caller : callers) caller.join();
  std::puts("the thread pool passed");
}
