#pragma once

#include <atomic>
#include <memory>

namespace neonrpc {

// True and false in turn. A step that reads its weights forwards and backwards in turn starts on
// those that are still cached. No result depends on it, so a race is harmless.
class Alternator {
 public:
  bool operator()() const {
    const bool next = !last_->load(std::memory_order_relaxed);
    last_->store(next, std::memory_order_relaxed);
    return next;
  }

 private:
  std::shared_ptr<std::atomic<bool>> last_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace neonrpc
