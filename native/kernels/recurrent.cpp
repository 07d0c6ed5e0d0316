#include "kernels/recurrent.h"

#include <algorithm>

#include "kernels/gru.h"
#include "kernels/lstm.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

// Inputs are projected for this many rows at once: enough for the product to run at full speed,
// few enough for the gates to be cached when the steps read them.
constexpr size_t kProjectedRows = 96;

// Sequences are independent, so threads share out the batch and never meet between steps.
size_t slice_length(size_t threads, size_t batch) {
  return std::min(divide_up(batch, threads), kProjectedRows);
}

std::vector<float> copy_or_zeros(const float* values, size_t count) {
  return values ? std::vector<float>(values, values + count) : std::vector<float>(count);
}

}  // namespace

Cell::Cell(const CellWeights& weights)
    : kind_(weights.kind),
      reverse_(weights.reverse),
      size_(weights.input.columns / (is_lstm() ? 4 : 3)),
      input_(weights.input),
      input_bias_(copy_or_zeros(weights.input_bias, weights.input.columns)),
      hidden_bias_(copy_or_zeros(weights.hidden_bias, weights.input.columns)),
      cell_clip_(weights.cell_clip),
      gate_activation_(weights.gate_activation),
      activation_(weights.activation),
      output_activation_(weights.output_activation) {
  if (kind_ == CellKind::kGruResetBefore) {
    const Rows<const float> rows{weights.hidden.data, 3 * size_};
    hidden_ = PackedMatrix(rows, size_, 2 * size_);
    candidate_ = PackedMatrix(rows.from(0, 2 * size_), size_, size_);
  } else {
    hidden_ = PackedMatrix(weights.hidden);
  }
  // Only a reset that comes after the product sets the two biases apart.
  if (kind_ != CellKind::kGruResetAfter) {
    for (size_t i = 0; i < input_bias_.size(); ++i) input_bias_[i] += hidden_bias_[i];
    hidden_bias_ = {};
  }
  if (weights.peepholes) peepholes_ = copy_or_zeros(weights.peepholes, 3 * size_);
  if (weights.projection.data) projection_ = PackedMatrix(weights.projection);
}

double Cell::scratch_bytes(size_t threads, size_t steps, size_t batch, size_t inputs, size_t size,
                           size_t outputs) {
  const double rows = std::min(double(steps) * batch, double(threads) * kProjectedRows);
  const double sequences = std::min(batch, threads * kProjectedRows);
  return sizeof(float) * (rows * (inputs + 4 * size) + sequences * (5 * size + outputs));
}

void Cell::run(const Context& context, const Sequences& sequences) const {
  if (sequences.steps == 0 || sequences.batch == 0) return;
  const double work =
      double(sequences.steps) * sequences.batch * (inputs() + outputs()) * input_.columns();
  const size_t threads = threads_for(context, work);
  const size_t length = slice_length(threads, sequences.batch);
  parallel_for(context, threads, divide_up(sequences.batch, length), [&](size_t i) {
    run_slice(context, sequences, i * length, std::min(length, sequences.batch - i * length));
  });
}

void Cell::run_slice(const Context& context, const Sequences& all, size_t first,
                     size_t batch) const {
  const size_t width = input_.columns(), cell_size = is_lstm() ? size_ : 0;
  const size_t chunk = std::min(all.steps, kProjectedRows / batch);
  const Buffer<float> memory(batch * (chunk * (width + inputs()) + width + outputs() + cell_size));
  const Rows<float> gates{memory.data(), width}, scratch{gates[chunk * batch], width};
  const Rows<float> hidden{scratch[batch], outputs()}, cell{hidden[batch], cell_size};
  const Rows<float> x{cell[batch], inputs()};
  std::copy_n(all.hidden + first * outputs(), batch * outputs(), hidden.data);
  if (is_lstm()) std::copy_n(all.cell + first * size_, batch * size_, cell.data);

  const auto length_of = [&](size_t b) { return all.lengths ? all.lengths[first + b] : all.steps; };
  const auto row_of = [&](size_t s, size_t b) {
    return (reverse_ && s < length_of(b) ? length_of(b) - 1 - s : s) * all.batch + first + b;
  };
  const size_t parity = calls_.fetch_add(1, std::memory_order_relaxed);
  for (size_t start = 0; start < all.steps; start += chunk) {
    const size_t count = std::min(chunk, all.steps - start);
    for (size_t s = 0; s < count; ++s) {
      for (size_t b = 0; b < batch; ++b)
        std::copy_n(all.x[row_of(start + s, b)], inputs(), x[s * batch + b]);
    }
    multiply(context, {count * batch, x, {input_bias_.data(), 0}, gates, {}, parity % 2 == 1},
             input_);

    for (size_t s = start; s < start + count; ++s) {
      step(context, batch, gates.from((s - start) * batch, 0), hidden, cell, scratch,
           (s + parity) % 2);
      // A sequence that has ended is stepped along with the rest, and its results are dropped.
      for (size_t b = 0; b < batch; ++b) {
        float* y = all.y[row_of(s, b)];
        s < length_of(b) ? std::copy_n(hidden[b], outputs(), y) : std::fill_n(y, outputs(), 0.0f);
        if (s + 1 != length_of(b)) continue;
        std::copy_n(hidden[b], outputs(), all.hidden + (first + b) * outputs());
        if (is_lstm()) std::copy_n(cell[b], size_, all.cell + (first + b) * size_);
      }
    }
  }
}

void Cell::step(const Context& context, size_t batch, Rows<float> gates, Rows<float> hidden,
                Rows<float> cell, Rows<float> scratch, bool backwards) const {
  if (is_lstm()) {
    const bool projects = projection_.columns() > 0;
    const float* peepholes = peepholes_.empty() ? nullptr : peepholes_.data();
    LstmStep{
        batch,      size_, gate_activation_, activation_, output_activation_,          peepholes,
        cell_clip_, gates, hidden,           cell,        projects ? scratch : hidden, backwards}
        .run(context, &hidden_);
    if (projects) multiply(context, {batch, scratch, {}, hidden}, projection_);
    return;
  }
  const GruStep gru{batch, size_,  gate_activation_, activation_, true,
                    gates, hidden, hidden,           backwards};
  if (kind_ == CellKind::kGruResetAfter) {
    gru.reset_after(context, hidden_, hidden_bias_.data(), scratch);
  } else {
    gru.reset_before(context, &hidden_, &candidate_, scratch);
  }
}

}  // namespace neonrpc
