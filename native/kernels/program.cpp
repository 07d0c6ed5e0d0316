#include "kernels/program.h"

#include <algorithm>

#include "runtime/buffer.h"
#include "runtime/prefetcher.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

// Floats in a block: a handful of slots then stay in the first-level cache.
constexpr size_t kBlock = 512;

// Hands out an operand's values in the order of the result's.
class Reader {
 public:
  Reader(const Operand& operand, const Shape& shape, size_t count) : data_(operand.data) {
    size_t size = 1;
    for (size_t back = 1; back <= shape.size(); ++back) {
      const size_t extent = shape[shape.size() - back];
      if (extent == 1) continue;
      const bool repeats =
          back > operand.shape.size() || operand.shape[operand.shape.size() - back] == 1;
      if (!axes_.empty() && (axes_.back().stride == 0) == repeats) {
        axes_.back().extent *= extent;
      } else {
        axes_.push_back({extent, repeats ? 0 : size});
      }
      if (!repeats) size *= extent;
    }
    whole_ = size == count;
    const bool cycles = size == 1 || (axes_.size() == 2 && axes_[0].stride == 1);
    period_ = !whole_ && cycles && size <= kBlock ? size : 0;
  }

  bool whole() const { return whole_; }

  // An operand with a short period, such as a scalar, is laid out once and then only pointed into.
  void prepare(float* scratch, size_t block) const {
    if (period_ > 0) expand(0, block + period_ - 1, scratch);
  }

  const float* read(size_t start, size_t count, float* scratch) const {
    if (whole_) return data_ + start;
    if (period_ > 0) return scratch + start % period_;
    expand(start, count, scratch);
    return scratch;
  }

 private:
  struct Axis {
    size_t extent, stride;
  };

  void expand(size_t start, size_t count, float* out) const {
    const Axis inner = axes_[0];
    size_t run = start / inner.extent, within = start % inner.extent;
    for (; count > 0; ++run, within = 0) {
      const float* from = data_ + within * inner.stride;
      for (size_t axis = 1, rest = run; axis < axes_.size(); rest /= axes_[axis++].extent) {
        from += rest % axes_[axis].extent * axes_[axis].stride;
      }
      const size_t length = std::min(count, inner.extent - within);
      if (inner.stride == 0) {
        simd::map(length, out, [value = simd::splat(*from)] { return value; });
      } else {
        std::copy_n(from, length, out);
      }
      out += length;
      count -= length;
    }
  }

  const float* data_;
  std::vector<Axis> axes_;  // innermost first, with neighbours of one kind merged
  bool whole_;
  size_t period_;
};

size_t slot_size(size_t count) { return 2 * round_up(std::min(count, kBlock), 16); }

}  // namespace

Program::Program(size_t operands, std::vector<Instruction> instructions)
    : operands_(operands), slots_(operands), instructions_(std::move(instructions)) {
  if (instructions_.empty()) throw std::invalid_argument("a program needs an instruction");
  for (const Instruction& instruction : instructions_) {
    for (size_t source : instruction.sources) {
      if (source >= slots_) throw std::invalid_argument("an instruction reads an empty slot");
    }
    if (instruction.target < operands_ || instruction.target > slots_) {
      throw std::invalid_argument("an instruction must write an old temporary or the next one");
    }
    slots_ = std::max(slots_, instruction.target + 1);
  }
}

size_t Program::scratch_bytes_per_thread(size_t count) const {
  return slots_ * slot_size(count) * sizeof(float);
}

void Program::run(const Context& context, const std::vector<Operand>& operands, const Shape& shape,
                  float* out) const {
  size_t count = 1;
  for (size_t extent : shape) count *= extent;
  if (count == 0) return;

  std::vector<Reader> readers;
  readers.reserve(operands_);
  bool needs_blocks = instructions_.size() > 1;
  for (const Operand& operand : operands) {
    needs_blocks |= !readers.emplace_back(operand, shape, count).whole();
  }

  const size_t stride = slot_size(count);
  const size_t threads = threads_for(context, 8.0 * count * instructions_.size());
  const size_t longest = divide_up(1024, instructions_.size());
  parallel_ranges(context, threads, divide_up(count, kBlock), longest, [&](size_t from, size_t to) {
    const size_t end = std::min(to * kBlock, count);
    const size_t block = needs_blocks ? std::min(kBlock, count) : count;
    const Buffer<float> scratch(needs_blocks ? slots_ * stride : 0);
    const auto room = [&](size_t slot) { return needs_blocks ? &scratch[slot * stride] : nullptr; };
    std::vector<const float*> slots(slots_);
    std::vector<Prefetcher> upcoming;
    for (size_t i = 0; i < operands_; ++i) readers[i].prepare(room(i), block);

    for (size_t start = from * kBlock; start < end; start += block) {
      const size_t length = std::min(block, end - start);
      for (size_t i = 0; i < operands_; ++i) slots[i] = readers[i].read(start, length, room(i));
      upcoming.clear();
      if (start + 2 * block <= end) {
        const auto fetch = [&](const float* data) {
          upcoming.emplace_back(data + start + kBlock, kBlock * sizeof(float),
                                instructions_.size());
        };
        for (size_t i = 0; i < operands_; ++i) {
          if (readers[i].whole()) fetch(operands[i].data);
        }
        fetch(out);
      }
      for (const Instruction& instruction : instructions_) {
        for (Prefetcher& prefetcher : upcoming) prefetcher.step();
        const auto& [a, b, c] = instruction.sources;
        const float* in[] = {slots[a], slots[b], slots[c]};
        float* target =
            &instruction == &instructions_.back() ? out + start : room(instruction.target);
        instruction.function->run(length, target, in);
        slots[instruction.target] = target;
      }
    }
  });
}

}  // namespace neonrpc
