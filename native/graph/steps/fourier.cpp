#include "graph/steps.h"
#include "graph/steps/lazy.h"

namespace neonrpc {
namespace {

// A function from a context to the transform's table.
auto lazy_transformer(const Fourier& fourier) {
  require(fourier.rows > 0 && fourier.length > 0, "the transform is empty");
  return [fourier, lazy = Lazy<Transformer>()](const Context& context) -> const Transformer& {
    return lazy.get([&] { return std::make_unique<Transformer>(context, fourier); });
  };
}

Extent rows_of(const Fourier& fourier, size_t row) {
  return floats((fourier.rows - 1) * fourier.stride + row);
}

}  // namespace

SharedStep fourier_step(const Fourier& fourier) {
  const auto run = [transformer = lazy_transformer(fourier)](const Context& context, Operands at,
                                                             Scratch scratch) {
    transformer(context).run(context, at[0], at[1], scratch);
  };
  return share({{rows_of(fourier, fourier.in_row()), floats(fourier.rows * fourier.out_row())},
                fourier.work(),
                fourier.scratch_size(fourier.out_row()),
                run,
                fourier.length * sizeof(Transformer::Root)});
}

SharedStep filterbank_step(const Fourier& fourier, const Filterbank& bank) {
  const size_t filters = bank.first.size();
  require(fourier.is_halved() && !fourier.inverse && 0 < bank.size && bank.size <= fourier.length,
          "the frames do not suit the transform");
  require(filters > 0 && bank.count.size() == filters, "wrong filters");
  size_t weights = 0;
  for (size_t i = 0; i < filters; weights += bank.count[i++]) {
    require(bank.first[i] + bank.count[i] <= fourier.points() + 1, "a filter is out of range");
  }
  const auto run = [bank, transformer = lazy_transformer(fourier)](const Context& context,
                                                                   Operands at, Scratch scratch) {
    transformer(context).run(context, bank, at[0], at[1], at[2], at[3], scratch);
  };
  return share({{rows_of(fourier, bank.size), floats(bank.size), floats(weights),
                 floats(fourier.rows * filters)},
                fourier.work(),
                fourier.scratch_size(filters),
                run,
                fourier.length * sizeof(Transformer::Root) + 2 * filters * sizeof(size_t)});
}

SharedStep overlap_add_step(size_t signals, size_t frames, size_t size, size_t hop) {
  require(0 < hop && hop <= size, "the hop is out of range");
  const auto run = [=](const Context& context, Operands at, Scratch) {
    overlap_add(context, signals, frames, size, hop, at[0], at[1], at[2]);
  };
  const size_t count = signals * frames * size, tails = signals * (size - hop);
  return share({{floats(count), floats(tails), floats(signals * frames * hop + tails)},
                4.0 * (count + tails),
                {},
                run});
}

}  // namespace neonrpc
