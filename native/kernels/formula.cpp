#include "kernels/formula.h"

#include <algorithm>

#include "runtime/prefetcher.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

// Floats in a block: a handful of slots then stay in the first-level cache.
constexpr size_t kBlock = 512;
constexpr size_t kMostPrefetched = 8;

}  // namespace

template <class Real>
void Formula::Reader::expand(const Real* data, size_t start, size_t count, Real* out) const {
  size_t within = start % inner.extent;
  const size_t first = start / inner.extent, runs = divide_up(within + count, inner.extent);
  if (inner.from == 1 && within == 0 && count % inner.extent == 0) {
    return with_length(inner.extent, [&](auto length) {
      for_each_place(outer, first, first + runs, [&](size_t offset, size_t) {
        simd::copy_floats(data + offset, length, out);
        out += length;
      });
    });
  }
  for_each_place(outer, first, first + runs, [&](size_t offset, size_t) {
    const Real* from = data + offset + within * inner.from;
    const size_t length = std::min(count, inner.extent - within);
    if (inner.from == 0) {
      simd::fill_floats(*from, length, out);
    } else if (inner.from == 1) {
      simd::copy_floats(from, length, out);
    } else {
      for (size_t i = 0; i < length; ++i) out[i] = from[i * inner.from];
    }
    out += length;
    count -= length;
    within = 0;
  });
}

template <class Real>
const Real* Formula::Reader::read(const Real* data, size_t start, size_t count, Real* room) const {
  if (whole) return data + start;
  if (period > 0) return room + start % period;
  expand(data, start, count, room);
  return room;
}

Formula::Formula(Type type, const Shape& shape, const std::vector<Shape>& strides,
                 std::vector<Instruction> instructions)
    : type_(type),
      count_(count_of(shape)),
      slots_(strides.size()),
      instructions_(std::move(instructions)),
      needs_blocks_(instructions_.size() > 1) {
  if (instructions_.empty() || count_ == 0) throw std::invalid_argument("the formula is empty");
  for (const Instruction& instruction : instructions_) {
    if (type == Type::kFloat16 && !instruction.for_halves) {
      throw std::invalid_argument("a function needs float32");
    }
    for (size_t source : instruction.sources) {
      if (source >= slots_) throw std::invalid_argument("an instruction reads an empty slot");
    }
    if (instruction.target < strides.size() || instruction.target > slots_) {
      throw std::invalid_argument("an instruction must write an old temporary or the next one");
    }
    slots_ = std::max(slots_, instruction.target + 1);
  }
  for (const Shape& own : strides) {
    StridedAxes axes = merge_axes(shape, own, own);
    const bool whole = axes.size() == 1 && axes[0].from == 1;
    const size_t period = axes[0].from == 0 ? count_ / axes[0].extent : count_;
    const StridedAxis inner = axes.back();
    axes.pop_back();
    readers_.push_back({axes, inner, whole, !whole && period <= kBlock ? period : 0});
    needs_blocks_ |= !whole;
  }
}

size_t Formula::slot_size() const { return 2 * round_up(std::min(count_, kBlock), 16); }

ScratchSize Formula::scratch_size() const {
  return {0, needs_blocks_ ? slots_ * (slot_size() * size_of(type_) + sizeof(float*)) : 0};
}

void Formula::run(const Context& context, const void* const* addresses, void* result,
                  Scratch scratch) const {
  simd::with_real(type_, [&](auto real) {
    using Real = decltype(real);
    const auto* operands = reinterpret_cast<const Real* const*>(addresses);
    Real* out = static_cast<Real*>(result);
    const auto blocks = [&](size_t first, size_t last, size_t worker) {
      const size_t begin = first * kBlock, end = std::min(last * kBlock, count_);
      if (needs_blocks_) return run_blocks(operands, begin, end, out, scratch.of<Real>(worker));
      const auto& [a, b, c] = instructions_[0].sources;
      const Real* in[] = {operands[a] + begin, operands[b] + begin, operands[c] + begin};
      instructions_[0].run(end - begin, out + begin, in);
    };
    parallel_ranges(context, threads_for(context, work()), divide_up(count_, kBlock),
                    divide_up(1024, instructions_.size()), blocks);
  });
}

template <class Real>
void Formula::run_blocks(const Real* const* operands, size_t begin, size_t end, Real* out,
                         Real* scratch) const {
  const size_t stride = slot_size(), count = readers_.size();
  const Real** slots = reinterpret_cast<const Real**>(scratch + slots_ * stride);
  // An operand with a short period, such as a scalar, is laid out once and then only pointed into.
  for (size_t i = 0; i < count; ++i) {
    const size_t period = readers_[i].period, needed = std::min(kBlock + period - 1, count_);
    if (period > 0) readers_[i].expand(operands[i], 0, needed, scratch + i * stride);
  }

  Prefetcher upcoming[kMostPrefetched];
  for (size_t start = begin; start < end; start += kBlock) {
    const size_t length = std::min(kBlock, end - start);
    Prefetcher* fetched = upcoming;
    const auto fetch = [&](const Real* data) {
      if (start + 2 * kBlock > end || fetched == std::end(upcoming)) return;
      *fetched++ = {data + start + kBlock, kBlock * sizeof(Real), instructions_.size()};
    };
    fetch(out);
    for (size_t i = 0; i < count; ++i) {
      slots[i] = readers_[i].read(operands[i], start, length, scratch + i * stride);
      if (readers_[i].whole) fetch(operands[i]);
    }
    for (const Instruction& instruction : instructions_) {
      for (Prefetcher* prefetcher = upcoming; prefetcher != fetched; ++prefetcher)
        prefetcher->step();
      const auto& [a, b, c] = instruction.sources;
      const Real* in[] = {slots[a], slots[b], slots[c]};
      Real* target = &instruction == &instructions_.back() ? out + start
                                                           : scratch + instruction.target * stride;
      instruction.run(length, target, in);
      slots[instruction.target] = target;
    }
  }
}

}  // namespace neonrpc
