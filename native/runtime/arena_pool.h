// The memory that programs run in, kept between calls so that its pages are faulted in only once.
// It has no lock of its own: the bindings use it while they hold the GIL.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/scratch.h"

namespace neonrpc {

class ArenaPool {
  struct Arena {
    std::unique_ptr<std::byte[]> block;
    size_t bytes;
  };

 public:
  // One call's arena. Without a pool, it is allocated and freed.
  class Loan {
   public:
    Loan(ArenaPool* pool, size_t bytes)
        : pool_(pool), wanted_(bytes), arena_(pool ? pool->take(bytes) : allocate(bytes)) {}
    ~Loan() {
      if (pool_) pool_->give_back(std::move(arena_), wanted_);
    }

    // Aligned by hand: glibc's aligned allocation skips its fast path and fragments the heap.
    std::byte* memory() const {
      return arena_.block.get() + -reinterpret_cast<size_t>(arena_.block.get()) % kCacheLine;
    }

   private:
    ArenaPool* pool_;
    size_t wanted_;
    Arena arena_;
  };

  // Frees idle arenas until at most `bytes` are spare. It gives what is still spare: those that
  // stay, and what is lent beyond its borrowers' needs.
  size_t trim(size_t bytes) {
    for (; spare_ > bytes && !idle_.empty(); idle_.pop_back()) spare_ -= idle_.back().bytes;
    return spare_;
  }

 private:
  static Arena allocate(size_t bytes) {
    return {std::unique_ptr<std::byte[]>(new std::byte[bytes + kCacheLine]), bytes};
  }

  std::vector<Arena>::iterator first_of(size_t bytes) {
    return std::partition_point(idle_.begin(), idle_.end(),
                                [=](const Arena& arena) { return arena.bytes < bytes; });
  }

  Arena take(size_t bytes) {
    const auto found = first_of(bytes);
    if (found == idle_.end()) {
      // It replaces a smaller one, so that there are never more arenas than calls at once.
      if (!idle_.empty()) spare_ -= idle_.back().bytes, idle_.pop_back();
      return allocate(bytes);
    }
    Arena arena = std::move(*found);
    idle_.erase(found);
    spare_ -= bytes;
    return arena;
  }

  void give_back(Arena arena, size_t wanted) {
    spare_ += wanted;
    const auto place = first_of(arena.bytes);
    idle_.insert(place, std::move(arena));
  }

  std::vector<Arena> idle_;  // the smallest first
  size_t spare_ = 0;
};

}  // namespace neonrpc
