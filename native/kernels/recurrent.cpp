#include "kernels/recurrent.h"

#include <algorithm>

#include "kernels/gru.h"
#include "kernels/lstm.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using simd::copy_floats;

// Inputs are projected for this many rows at once: enough for the product to run at full speed,
// few enough for the gates to be cached when the steps read them.
constexpr size_t kProjectedRows = 96;

}  // namespace

ScratchSize Cell::scratch_size() const {
  const size_t rows = std::min(steps * batch, kProjectedRows);
  const size_t sequences = std::min(batch, kProjectedRows);
  return {0, sizeof(float) * (rows * (inputs + width()) + sequences * (width() + size + outputs))};
}

// Sequences are independent, so threads share out the batch and never meet between steps.
void Cell::run(const Context& context, const CellOperands& operands, bool parity,
               Scratch scratch) const {
  if (steps == 0 || operands.lengths) {  // a sequence may end before its first step
    std::copy_n(operands.first_hidden, batch * outputs, operands.last_hidden);
    if (is_lstm()) std::copy_n(operands.first_cell, batch * size, operands.last_cell);
  }
  if (steps == 0) return;
  const size_t threads = threads_for(context, work());
  const size_t length = std::min(divide_up(batch, threads), kProjectedRows);
  parallel_for(context, threads, divide_up(batch, length), [&](size_t i, size_t worker) {
    run_slice(context, operands, parity, i * length, std::min(length, batch - i * length),
              scratch.of(worker));
  });
}

void Cell::run_slice(const Context& context, const CellOperands& all, bool parity, size_t first,
                     size_t count, float* scratch) const {
  const size_t chunk = std::min(steps, kProjectedRows / count);
  const Rows<float> gates{scratch, width()}, spare{gates[chunk * count], width()};
  const Rows<float> hidden{spare[count], outputs}, cell{hidden[count], size};
  const Rows<float> gathered{cell[count], inputs};
  copy_floats(all.first_hidden + first * outputs, count * outputs, hidden.data);
  if (is_lstm()) copy_floats(all.first_cell + first * size, count * size, cell.data);

  const auto length_of = [&](size_t b) {
    return all.lengths ? std::min<size_t>(uint32_t(all.lengths[first + b]), steps) : steps;
  };
  const auto row_of = [&](size_t s, size_t b) {
    return (reverse && s < length_of(b) ? length_of(b) - 1 - s : s) * batch + first + b;
  };
  const bool in_order = !reverse && (count == batch || chunk == 1);
  for (size_t start = 0; start < steps; start += chunk) {
    const size_t taken = std::min(chunk, steps - start);
    for (size_t s = 0; s < taken && !in_order; ++s) {
      for (size_t b = 0; b < count; ++b) {
        copy_floats(all.x[row_of(start + s, b)], inputs, gathered[s * count + b]);
      }
    }
    const Rows<const float> x = in_order ? all.x.from(row_of(start, 0), 0) : gathered;
    multiply(context, {taken * count, x, {all.bias, 0}, gates, {}, parity},
             input_matrix(all.input));

    for (size_t s = start; s < start + taken; ++s) {
      step(context, all, count, gates.from((s - start) * count, 0), hidden, cell, spare,
           (s + parity) % 2);
      // A sequence that has ended is stepped along with the rest, and its results are dropped.
      for (size_t b = 0; b < count; ++b) {
        float* y = all.y[row_of(s, b)];
        s < length_of(b) ? copy_floats(hidden[b], outputs, y) : simd::fill_floats(0, outputs, y);
        if (s + 1 != length_of(b)) continue;
        copy_floats(hidden[b], outputs, all.last_hidden + (first + b) * outputs);
        if (is_lstm()) copy_floats(cell[b], size, all.last_cell + (first + b) * size);
      }
    }
  }
}

void Cell::step(const Context& context, const CellOperands& all, size_t count, Rows<float> gates,
                Rows<float> hidden, Rows<float> cell, Rows<float> spare, bool backwards) const {
  if (is_lstm()) {
    LstmStep{
        count,        size,  gate_activation, activation, output_activation,           all.extra,
        cell_clip,    gates, hidden,          cell,       all.second ? spare : hidden, backwards,
        couples_gates}
        .run(context, hidden_matrix(all.hidden));
    if (all.second) multiply(context, {count, spare, {}, hidden}, second_matrix(all.second));
    return;
  }
  const GruStep gru{count, size,   gate_activation, activation, true,
                    gates, hidden, hidden,          backwards};
  if (kind == CellKind::kGruResetAfter) {
    gru.reset_after(context, hidden_matrix(all.hidden), all.extra, spare);
  } else {
    gru.reset_before(context, hidden_matrix(all.hidden), second_matrix(all.second), spare);
  }
}

}  // namespace neonrpc
