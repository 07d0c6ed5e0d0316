// One pool for the process. A caller always works on its own job, and does so alone when the pool
// is taken, so a long call never holds up a short one.
#pragma once

#include <cstddef>

#include "runtime/context.h"

namespace neonrpc {

// How many threads `work` multiply-adds, or their equivalent, are worth. It is 1 inside a task.
size_t threads_for(const Context& context, double work);

void run_on_pool(const Context& context, size_t threads, size_t tasks,
                 void (*run)(const void* closure, size_t task), const void* closure);

// Calls task(i) for each i below `tasks`, and throws the first exception that any of them threw.
template <class Task>
void parallel_for(const Context& context, size_t threads, size_t tasks, const Task& task) {
  if (threads > 1 && tasks > 1) {
    const auto run = [](const void* closure, size_t i) { (*static_cast<const Task*>(closure))(i); };
    return run_on_pool(context, threads, tasks, run, &task);
  }
  for (size_t i = 0; i < tasks; ++i) {
    context.stop_if_cancelled();
    task(i);
  }
}

// Calls task(begin, end) on even pieces of [0, count): several for each thread, so that a late
// starter still helps, and none longer than `longest`, so that cancellation is prompt.
template <class Task>
void parallel_ranges(const Context& context, size_t threads, size_t count, size_t longest,
                     const Task& task) {
  if (count == 0) return;
  size_t length = threads > 1 ? (count + 4 * threads - 1) / (4 * threads) : count;
  if (length > longest) length = longest > 0 ? longest : 1;
  parallel_for(context, threads, (count + length - 1) / length, [&](size_t i) {
    task(i * length, count - i * length < length ? count : (i + 1) * length);
  });
}

}  // namespace neonrpc
