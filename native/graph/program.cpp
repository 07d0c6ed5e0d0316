#include "graph/program.h"

#include <algorithm>

namespace neonrpc {
namespace {

bool fits(size_t offset, size_t bytes, size_t size) {
  return offset <= size && bytes <= size - offset;
}

}  // namespace

Program::Program(size_t threads, std::vector<Buffer> operands, std::vector<Buffer> constants,
                 size_t arena_bytes)
    : threads_(threads),
      operands_(std::move(operands)),
      constants_(std::move(constants)),
      arena_bytes_(round_up(arena_bytes, kCacheLine)) {}

Program::Address Program::locate(const Place& place, const Extent& extent) const {
  require(place.type == extent.type, "a step's operand has the wrong type");
  if (place.buffer == operands_.size() + constants_.size()) {
    require(fits(place.offset, extent.bytes, arena_bytes_), "an operand leaves the arena");
    return {kArena, place.offset};
  }
  const bool is_constant = place.buffer >= operands_.size();
  const Buffer& buffer =
      is_constant ? constants_.at(place.buffer - operands_.size()) : operands_[place.buffer];
  require(buffer.type == extent.type, "a step's operand has the wrong type");
  require(fits(place.offset, extent.bytes, buffer.bytes), "an operand leaves its buffer");
  return {is_constant ? kNull : place.buffer, uintptr_t(buffer.constant) + place.offset};
}

void Program::add(SharedStep step, const std::vector<std::optional<Place>>& places,
                  size_t scratch) {
  require(step && places.size() == step->extents.size(), "wrong operands");
  require(fits(scratch, step->scratch.total(threads_), arena_bytes_), "scratch leaves the arena");
  std::vector<Address> addresses(places.size(), {kNull, 0});
  for (size_t i = 0; i < places.size(); ++i) {
    require(places[i] || step->extents[i].optional, "an operand is missing");
    if (places[i]) addresses[i] = locate(*places[i], step->extents[i]);
  }
  most_operands_ = std::max(most_operands_, places.size());
  work_ += step->work;
  entries_.push_back({std::move(step), std::move(addresses), scratch});
}

void Program::run(const Context& context, Operands operands, std::byte* memory, size_t begin,
                  size_t end) const {
  void** addresses = reinterpret_cast<void**>(memory + arena_bytes_);
  const Entry *entry = entries_.data() + begin, *last = entries_.data() + end;
  try {
    for (; entry != last; ++entry) {
      context.stop_if_cancelled();
      void** address = addresses;
      for (const auto& [base, offset] : entry->addresses) {
        *address++ = base == kArena  ? memory + offset
                     : base == kNull ? reinterpret_cast<std::byte*>(offset)
                                     : operands.as<std::byte>(base) + offset;
      }
      entry->step->run(context, {addresses}, {memory + entry->scratch, entry->step->scratch});
    }
  } catch (BeyondRange& fault) {
    fault.step = entry - entries_.data();
    throw;
  }
}

}  // namespace neonrpc
