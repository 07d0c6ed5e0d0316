// One pool for the process. A caller always works on its own job, and does so alone when the pool
// is taken, so a long call never holds up a short one.
#pragma once

#include <cstddef>
#include <type_traits>

#include "runtime/context.h"
#include "runtime/scratch.h"

namespace neonrpc {

// How many threads `work` multiply-adds, or their equivalent, are worth. It is 1 inside a task.
size_t threads_for(const Context& context, double work);

// The length of pieces of `count`, at most `longest`, of which each thread gets as many.
inline size_t even_for_threads(size_t count, size_t longest, size_t threads) {
  if (threads == 1 || count == 0) return longest;
  return divide_up(count, round_up(divide_up(count, longest), threads));
}

using RunTask = void (*)(const void* closure, size_t task, size_t worker);
void run_on_pool(const Context& context, size_t threads, size_t tasks, RunTask run,
                 const void* closure);

// Calls task(i) for each i below `tasks`, and throws the first exception that any of them threw.
// A task that needs scratch takes (i, worker): no two that run at once have the same worker, which
// is below `threads`.
template <class Task>
void parallel_for(const Context& context, size_t threads, size_t tasks, const Task& task) {
  constexpr RunTask run = [](const void* closure, size_t i, [[maybe_unused]] size_t worker) {
    if constexpr (std::is_invocable_v<Task, size_t>) {
      (*static_cast<const Task*>(closure))(i);
    } else {
      (*static_cast<const Task*>(closure))(i, worker);
    }
  };
  if (threads > 1 && tasks > 1) return run_on_pool(context, threads, tasks, run, &task);
  for (size_t i = 0; i < tasks; ++i) {
    context.stop_if_cancelled();
    run(&task, i, 0);
  }
}

// Calls task(begin, end), or task(begin, end, worker), on even pieces of [0, count): several for
// each thread, so that a late starter still helps, and none longer than `longest`, so that
// cancellation is prompt.
template <class Task>
void parallel_ranges(const Context& context, size_t threads, size_t count, size_t longest,
                     const Task& task) {
  if (count == 0) return;
  size_t length = threads > 1 ? (count + 4 * threads - 1) / (4 * threads) : count;
  if (length > longest) length = longest > 0 ? longest : 1;
  const size_t pieces = length == count ? 1 : (count + length - 1) / length;
  parallel_for(context, threads, pieces, [&](size_t i, [[maybe_unused]] size_t worker) {
    const size_t begin = i * length, end = count - begin < length ? count : begin + length;
    if constexpr (std::is_invocable_v<Task, size_t, size_t>) {
      task(begin, end);
    } else {
      task(begin, end, worker);
    }
  });
}

}  // namespace neonrpc
