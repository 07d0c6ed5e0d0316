// What a call may use and when it must stop.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <stdexcept>

#include "runtime/processor.h"

namespace neonrpc {

struct Cancelled : std::runtime_error {
  Cancelled() : std::runtime_error("the call was cancelled or ran past its deadline") {}
};

// The user's faults that show only in the data.
struct BeyondRange : std::range_error {
  using std::range_error::range_error;
  size_t step = 0;  // its place in the program, by which the compiler names the node
};

class Context {
 public:
  explicit Context(size_t threads, std::optional<double> seconds = {})
      : threads_(std::max<size_t>(threads, 1)) {
    if (seconds) deadline_ = Clock::now() + std::chrono::duration<double>(*seconds);
  }

  // The same call on fewer threads. It must not outlive this context.
  Context(const Context& whole, size_t threads) : Context(threads) { whole_ = &whole; }

  size_t threads() const { return threads_; }

  // The least work that repays another thread. It is far less once they are kept awake.
  double work_per_thread() const { return processor.waking_work / (keeps_awake_ ? 16 : 1); }
  void keep_threads_awake() { keeps_awake_ = true; }

  // Safe from any thread.
  void cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  // Kernels call this between pieces of work that take a few milliseconds at most.
  void stop_if_cancelled() const {
    if (whole_) whole_->stop_if_cancelled();
    if (cancelled_.load(std::memory_order_relaxed) || (deadline_ && Clock::now() > *deadline_)) {
      throw Cancelled();
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  size_t threads_;
  bool keeps_awake_ = false;
  const Context* whole_ = nullptr;
  std::optional<std::chrono::time_point<Clock, std::chrono::duration<double, std::nano>>> deadline_;
  std::atomic<bool> cancelled_{false};
};

}  // namespace neonrpc
