#include "runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/float_mode.h"

namespace neonrpc {
namespace {

// Long enough to bridge the phases of one kernel, short enough to leave the cores to gRPC.
constexpr std::chrono::microseconds kSpin{100};

thread_local bool inside_task = false;

template <class Condition>
void spin_until(Condition condition) {
  const auto end = std::chrono::steady_clock::now() + kSpin;
  while (!condition() && std::chrono::steady_clock::now() < end) continue;
}

// Sleeping on a lock that is held for nanoseconds would cost far more than waiting for it.
std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  spin_until([&] { return lock.try_lock(); });
  if (!lock) lock.lock();
  return lock;
}

struct Job {
  const Context& context;
  size_t tasks;
  RunTask run;
  const void* closure;
  std::atomic<size_t> taken{0}, front{0}, back{0}, workers{1};
  std::atomic<bool> failed{false}, overflowed{false};
  std::exception_ptr error{};

  // The caller works from the front and helpers from the back, so that from one job to the next a
  // thread tends to meet the data that is already in its cache.
  void work(bool from_front) {
    const size_t worker = from_front ? 0 : workers++;
    inside_task = true;
    try {
      while (!failed && taken++ < tasks) {
        context.stop_if_cancelled();
        run(closure, from_front ? front++ : tasks - ++back, worker);
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
    inside_task = false;
    if (!from_front && take_overflow()) overflowed = true;
  }
};

// - One job at a time owns the pool, by `taken_`. No caller ever waits for another's job.
// - A helper joins only by taking a vacancy under the mutex, and closes them all when it leaves, so
//   it joins a job at most once and worker numbers stay below the job's threads.
// - The job lives on its caller's stack. The caller closes the vacancies and then waits for
//   `working_` to reach 0, after which no helper can reach the job.
class Pool {
 public:
  void run(Job& job, size_t helpers) {
    if (taken_.exchange(true)) return job.work(true);
    {
      const auto lock = lock_briefly(mutex_);
      grow_to(helpers);
      job_ = &job;
      vacancies_ = helpers;
    }
    posted_.notify_all();
    job.work(true);
    {
      const auto lock = lock_briefly(mutex_);
      vacancies_ = 0;
    }
    const auto all_left = [&] { return working_ == 0; };
    spin_until(all_left);
    if (!all_left()) {
      std::unique_lock lock(mutex_);
      left_.wait(lock, all_left);
    }
    taken_ = false;
  }

 private:
  void grow_to(size_t helpers) {
    try {
      for (; helpers_ < helpers; ++helpers_) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {
      // The system allows no more threads; those that exist finish the job.
    }
  }

  void help() {
    const StandardFloatMode
        mode;  // a thread starts with the mode and flags of the one that made it
    take_overflow();
    const auto wanted = [&] { return vacancies_ > 0; };
    for (;;) {
      spin_until(wanted);
      auto lock = lock_briefly(mutex_);
      posted_.wait(lock, wanted);
      --vacancies_;
      ++working_;
      Job& job = *job_;
      lock.unlock();
      job.work(false);
      lock = lock_briefly(mutex_);
      vacancies_ = 0;
      if (--working_ == 0) left_.notify_one();
    }
  }

  std::atomic<bool> taken_{false};
  std::mutex mutex_;
  std::condition_variable posted_, left_;
  Job* job_ = nullptr;
  size_t helpers_ = 0;
  std::atomic<size_t> vacancies_{0}, working_{0};
};

// Never destroyed, as its threads outlive main. A forked child has none of them and starts afresh.
Pool& pool() {
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new Pool; });
    return new Pool;
  }();
  return *instance;
}

}  // namespace

size_t threads_for(const Context& context, double work) {
  if (context.threads() == 1 || inside_task) return 1;
  return size_t(std::clamp(work / context.work_per_thread(), 1.0, double(context.threads())));
}

void run_on_pool(const Context& context, size_t threads, size_t tasks, RunTask run,
                 const void* closure) {
  Job job{context, tasks, run, closure};
  pool().run(job, std::min(threads, tasks) - 1);
  if (job.overflowed) note_overflow();
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace neonrpc
