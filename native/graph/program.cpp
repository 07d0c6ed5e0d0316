#include "graph/program.h"

#include <algorithm>

namespace neonrpc {

Program::Program(size_t threads, Shape operand_bytes, size_t arena_bytes,
                 const std::vector<Call>& calls)
    : threads_(threads),
      operand_bytes_(std::move(operand_bytes)),
      arena_bytes_(round_up(arena_bytes, kCacheLine)) {
  const size_t arena = operand_bytes_.size();
  const auto fits = [&](Place place, size_t bytes) {
    const size_t size = place.first == arena ? arena_bytes_ : operand_bytes_.at(place.first);
    return place.second <= size && bytes <= size - place.second;
  };
  for (const Call& call : calls) {
    require(call.step && call.operands.size() == call.step->extents.size(), "wrong operands");
    const Step& step = *call.step;
    require(fits({arena, call.scratch}, step.scratch.total(threads)), "scratch leaves the arena");
    Entry& entry = entries_.emplace_back(Entry{call.step, {}, call.scratch});
    for (size_t i = 0; i < call.operands.size(); ++i) {
      const std::optional<Place>& place = call.operands[i];
      require(place ? fits(*place, step.extents[i].bytes) : step.extents[i].optional,
              "an operand leaves its buffer");
      entry.places.push_back(place.value_or(Place{kAbsent, 0}));
    }
    most_operands_ = std::max(most_operands_, entry.places.size());
    table_bytes_ += step.table_bytes;
    work_ += step.work;
  }
}

void Program::run(const Context& context, Operands operands, std::byte* memory, size_t begin,
                  size_t end) const {
  const size_t arena = operand_bytes_.size();
  void** addresses = reinterpret_cast<void**>(memory + arena_bytes_);
  for (const Entry *entry = entries_.data() + begin, *last = entries_.data() + end; entry != last;
       ++entry) {
    context.stop_if_cancelled();
    void** address = addresses;
    for (const auto& [buffer, offset] : entry->places) {
      *address++ = buffer == arena     ? memory + offset
                   : buffer == kAbsent ? nullptr
                                       : operands.as<std::byte>(buffer) + offset;
    }
    entry->step->run(context, {addresses}, {memory + entry->scratch, entry->step->scratch});
  }
}

SharedStep repeat_step(std::shared_ptr<const Program> program, size_t times, size_t inputs,
                       size_t states, size_t outputs) {
  const Shape& bytes = program->operand_bytes();
  const size_t count = bytes.size();
  require(times > 0 && inputs + outputs + 2 * states <= count, "wrong operands");
  const size_t next_state = count - states, first_output = next_state - outputs;
  const auto advances = [=](size_t i) {
    return i < inputs || (i >= first_output && i < next_state);
  };

  // The scratch is the program's memory, its addresses, and a spare copy of the state.
  const size_t addresses_at = round_up(program->memory_bytes(), kCacheLine);
  Shape spares{addresses_at + round_up(count * sizeof(void*), kCacheLine)};
  for (size_t i = 0; i < states; ++i) {
    require(bytes[inputs + i] == bytes[next_state + i], "a state changes its size");
    spares.push_back(spares.back() + (times > 1) * round_up(bytes[next_state + i], kCacheLine));
  }
  std::vector<Extent> extents;
  for (size_t i = 0; i < count; ++i) extents.push_back({bytes[i] * (advances(i) ? times : 1)});

  const auto run = [=](const Context& context, Operands operands, Scratch scratch) {
    require(context.threads() <= program->threads(), "too many threads");
    std::byte* memory = scratch.shared<std::byte>();
    if (times == 1) return program->run(context, operands, memory, 0, program->size());
    void** addresses = reinterpret_cast<void**>(memory + addresses_at);
    std::copy_n(operands.addresses, count, addresses);
    for (size_t left = times; left > 0; --left) {
      context.stop_if_cancelled();
      // The state goes to the spare and to the result in turn, and the last time to the result.
      for (size_t i = 0; i < states; ++i) {
        addresses[next_state + i] =
            left % 2 ? operands.addresses[next_state + i] : memory + spares[i];
      }
      program->run(context, {addresses}, memory, 0, program->size());
      std::copy_n(addresses + next_state, states, addresses + inputs);
      for (size_t i = 0; i < count; ++i) {
        if (advances(i))
          addresses[i] = Operands{addresses}.as<std::byte>(i) + program->operand_bytes()[i];
      }
    }
  };
  return share({extents, program->work() * times, {spares.back(), 0}, run, program->table_bytes()});
}

}  // namespace neonrpc
