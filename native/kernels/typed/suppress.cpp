#include "kernels/typed/ranking.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;
using Candidate = typed::Ranked<int32_t>;

struct Box {
  Box(const float* corners, float label)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])),
        area((bottom - top) * (right - left)),
        label(label) {}

  float top, left, bottom, right, area, label;
};

// The boxes that are kept, in groups of a vector for each of a Box's fields.
class KeptBoxes {
 public:
  static constexpr size_t kGroup = 6 * kLanes;

  explicit KeptBoxes(float* memory) : memory_(memory) {}

  size_t size() const { return size_; }

  void add(const Box& box) {
    float* place = memory_ + size_ / kLanes * kGroup + size_ % kLanes;
    if (size_++ % kLanes == 0) fill_floats(0, kGroup, place);  // empty boxes overlap nothing
    for (float field : {box.top, box.left, box.bottom, box.right, box.area, box.label}) {
      *place = field;
      place += kLanes;
    }
  }

  bool any_overlaps(const Box& box, float most) const {
    for (size_t i = 0; i < size_; i += kLanes) {
      const auto field = [group = memory_ + i * 6](size_t k) { return load(group + k * kLanes); };
      const F32 height = minimum(field(2), splat(box.bottom)) - maximum(field(0), splat(box.top));
      const F32 width = minimum(field(3), splat(box.right)) - maximum(field(1), splat(box.left));
      const F32 shared = height * width, whole = field(4) + box.area - shared;
      const I32 overlaps = I32(height > 0.0f) & I32(width > 0.0f) & I32(shared / whole > most);
      if (any_above(U32(overlaps & I32(field(5) == box.label)), 0)) return true;
    }
    return false;
  }

 private:
  float* memory_;
  size_t size_ = 0;
};

// Those above the floor, or with none all but NaN.
size_t find_candidates(const float* scores, size_t count, const float* floor, Candidate* found) {
  size_t size = 0;
  for (size_t i = 0; i < count; i += kLanes) {
    const size_t end = std::min(i + kLanes, count);
    if (floor && end - i == kLanes && !any_above(U32(load(scores + i) > *floor), 0)) continue;
    for (size_t j = i; j < end; ++j) {
      if (floor ? scores[j] > *floor : scores[j] == scores[j]) {
        found[size++] = {typed::key_of(scores[j]), uint32_t(j)};
      }
    }
  }
  return size;
}

size_t candidate_bytes(size_t boxes) { return round_up(boxes * sizeof(Candidate), kCacheLine); }

}  // namespace

ScratchSize Suppression::scratch_size() const {
  return {0, candidate_bytes(boxes) + divide_up(most, kLanes) * KeptBoxes::kGroup * sizeof(float)};
}

void Suppression::run(const Context& context, const float* corners, const float* scores,
                      float most_overlap, const float* score_floor, const float* labels,
                      int64_t* kept, Scratch scratch) const {
  const size_t threads = threads_for(context, 8.0 * batch * classes * boxes);
  parallel_for(context, threads, batch * classes, [&](size_t line, size_t worker) {
    Candidate* heap = scratch.of<Candidate>(worker);
    KeptBoxes chosen(scratch.of(worker) + candidate_bytes(boxes) / sizeof(float));
    size_t comparisons = 0, left = find_candidates(scores + line * boxes, boxes, score_floor, heap);
    const auto is_worse = [first = typed::ComesFirst(context, comparisons)](auto a, auto b) {
      return first(b, a);
    };
    std::make_heap(heap, heap + left, is_worse);
    int64_t* out = kept + line * most;
    for (; left > 0 && chosen.size() < most; --left) {
      if (left % 64 == 0) context.stop_if_cancelled();
      std::pop_heap(heap, heap + left, is_worse);
      const size_t index = heap[left - 1].index;
      const size_t place = line / classes * boxes + index;
      const Box box(corners + 4 * place, labels ? labels[place] : 0);
      if (chosen.any_overlaps(box, most_overlap)) continue;
      out[chosen.size()] = int64_t(index);
      chosen.add(box);
    }
    std::fill(out + chosen.size(), out + most, -1);
  });
}

}  // namespace neonrpc
