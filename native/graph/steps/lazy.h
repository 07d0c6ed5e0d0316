#pragma once

#include <memory>
#include <mutex>

namespace neonrpc {

// A step's tables can be large, so they wait for its first run, by when they have been admitted.
// Copies share them.
template <class Tables>
class Lazy {
 public:
  // `make` gives a unique_ptr.
  template <class Make>
  const Tables& get(Make make) const {
    const std::lock_guard lock(shared_->mutex);
    if (!shared_->tables) shared_->tables = make();
    return *shared_->tables;
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::unique_ptr<Tables> tables;
  };
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace neonrpc
