#include <limits>

#include "kernels/typed/ranking.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace NEONRPC_ISA::typed;

constexpr size_t kColumns = 256, kShort = 32, kSearched = 128, kPiece = 1 << 16;

template <class T>
struct Selection {
  using Key = decltype(key_of(T()));

  const Context& context;
  size_t length, inner;
  Key flip;  // all ones to turn the order round

  Key key(T x) const { return Key(key_of(x) ^ flip); }

  Key most(const T* x, size_t count, Key start) const {
    for (size_t i = 0; i < count; ++i) start = std::max(start, key(x[i]));
    return start;
  }

  // Where the first piece that has the line's best starts.
  size_t best_piece(const T* x) const {
    Key best = key(x[0]);
    size_t start = 0;
    for (size_t begin = 0; begin < length; begin += kSearched) {
      if (begin > 0 && begin % kPiece == 0) context.stop_if_cancelled();
      const Key before =
          std::exchange(best, most(x + begin, std::min(kSearched, length - begin), best));
      if (best > before) start = begin;
    }
    return start;
  }

  // Of a line whose elements are neighbours. A branch on finding the best could not be predicted.
  size_t best_along(const T* x) const {
    const size_t start = length > kSearched ? best_piece(x) : 0;
    const size_t count = std::min(kSearched, length - start);
    Key keys[kSearched], best = std::numeric_limits<Key>::lowest();
    for (size_t i = 0; i < count; ++i) best = std::max(best, keys[i] = key(x[start + i]));
    uint32_t place = UINT32_MAX;
    for (uint32_t i = 0; i < count; ++i) place = std::min(place, i | -uint32_t(keys[i] != best));
    return start + place;
  }

  void challenge(const T* row, uint32_t place, size_t columns, Key* __restrict best,
                 uint32_t* __restrict places) const {
    for (size_t j = 0; j < columns; ++j) {
      const Key own = key(row[j]), before = best[j];
      places[j] = maximum(places[j], place & -uint32_t(own > before));
      best[j] = maximum(own, before);
    }
  }

  // Of neighbouring lines, such as the classes of a row of pixels.
  void best_across(const T* x, size_t columns, T* values, int64_t* indices) const {
    Key best[kColumns];
    uint32_t places[kColumns] = {};
    for (size_t j = 0; j < columns; ++j) best[j] = key(x[j]);
    for (uint32_t i = 1; i < length; ++i) {
      if (i % (kPiece / kColumns) == 0) context.stop_if_cancelled();
      challenge(x + i * inner, i, columns, best, places);
    }
    for (size_t j = 0; j < columns; ++j) {
      values[j] = x[places[j] * inner + j];
      indices[j] = places[j];
    }
  }

  // Candidates gather in `room`. When it is full, the best of them set a bar for the rest.
  void several(const T* x, size_t count, Ranked<Key>* room, size_t capacity, T* values,
               int64_t* indices) const {
    size_t comparisons = 0, held = 0;
    const ComesFirst order(context, comparisons);
    std::optional<Key> bar;
    for (size_t begin = 0; begin < length; begin += kShort) {
      if (begin > 0 && begin % kPiece == 0) context.stop_if_cancelled();
      const size_t end = std::min(length, begin + kShort);
      if (bar && inner == 1 && most(x + begin, end - begin, *bar) == *bar) continue;
      for (size_t i = begin; i < end; ++i) {
        const Key own = key(x[i * inner]);
        if (bar && own <= *bar) continue;
        room[held++] = {own, uint32_t(i)};
        if (held < capacity) continue;
        std::nth_element(room, room + count - 1, room + held, order);
        bar = room[count - 1].key;
        held = count;
      }
    }
    std::nth_element(room, room + count - 1, room + held, order);
    std::sort(room, room + count, order);
    for (size_t i = 0; i < count; ++i) {
      values[i * inner] = x[room[i].index * inner];
      indices[i * inner] = room[i].index;
    }
  }
};

size_t capacity_for(const TopK& top) { return std::min(top.lines.length, 2 * top.count + 64); }

template <class T>
void select(const Context& context, const TopK& top, const T* x, T* values, int64_t* indices,
            Scratch scratch) {
  using Key = typename Selection<T>::Key;
  const size_t length = top.lines.length, inner = top.lines.inner, count = top.count;
  const Selection<T> selection{context, length, inner, top.smallest ? Key(-1) : Key(0)};
  const size_t width = count == 1 ? std::min(inner, kColumns) : 1, strips = divide_up(inner, width);
  const size_t threads = threads_for(context, 8.0 * top.lines.outer * length * inner);
  const auto task = [&](size_t i, size_t end, size_t worker) {
    for (; i < end; ++i) {
      const size_t outer = i / strips, column = i % strips * width;
      const T* line = x + outer * length * inner + column;
      const size_t out = outer * count * inner + column;
      if (count > 1) {
        selection.several(line, count, scratch.of<Ranked<Key>>(worker), capacity_for(top),
                          values + out, indices + out);
      } else if (inner > 1) {
        selection.best_across(line, std::min(width, inner - column), values + out, indices + out);
      } else {
        indices[out] = int64_t(selection.best_along(line));
        values[out] = line[indices[out]];
      }
    }
  };
  parallel_ranges(context, threads, top.lines.outer * strips, kPiece / (length * width), task);
}

}  // namespace

ScratchSize TopK::scratch_size() const {
  const size_t each = type == Type::kInt64 ? sizeof(Ranked<int64_t>) : sizeof(Ranked<int32_t>);
  return {0, count > 1 ? capacity_for(*this) * each : 0};
}

void TopK::run(const Context& context, const void* x, void* values, int64_t* indices,
               Scratch scratch) const {
  with_number(type, [&](auto element) {
    using T = decltype(element);
    select(context, *this, static_cast<const T*>(x), static_cast<T*>(values), indices, scratch);
  });
}

}  // namespace neonrpc
