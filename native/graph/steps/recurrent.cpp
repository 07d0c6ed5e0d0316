#include "graph/steps.h"
#include "graph/steps/alternator.h"
#include "kernels/add_bias.h"
#include "kernels/gru.h"
#include "kernels/lstm.h"

namespace neonrpc {
namespace {

void copy_or_zero(const float* from, size_t count, float* to) {
  from ? std::copy_n(from, count, to) : std::fill_n(to, count, 0.0f);
}

void start_gates(const Context& context, const float* gates, const float* bias, size_t batch,
                 Rows<float> out) {
  if (!bias) return copy_or_zero(gates, batch * out.stride, out.data);
  add_bias(context, gates, batch, out.stride, bias, 0, out.stride, out.data);
}

}  // namespace

SharedStep cell_step(const Cell& cell, size_t x_stride, size_t y_stride) {
  require(cell.batch > 0 && cell.inputs > 0 && cell.size > 0 && cell.outputs > 0,
          "the cell is empty");
  require(cell.is_lstm() || cell.outputs == cell.size, "only an LSTM has a projection");
  const bool lstm = cell.is_lstm();
  const bool needs_second = cell.kind == CellKind::kGruResetBefore || cell.outputs != cell.size;
  const size_t rows = cell.steps * cell.batch;
  const Extent hidden = floats(cell.batch * cell.outputs);
  const Extent memory = optional(floats(cell.batch * cell.size), !lstm);
  const auto run = [=, parity = Alternator()](const Context& context, Operands at,
                                              Scratch scratch) {
    cell.run(context,
             {{at[0], x_stride},
              at[1],
              at[2],
              at[3],
              at[4],
              at[5],
              at.as<int32_t>(6),
              at[7],
              at[8],
              {at[9], y_stride},
              at[10],
              at[11]},
             parity(), scratch);
  };
  return share(
      {{floats(span_of({rows, cell.inputs}, {x_stride, 1})), matrices(cell.input_matrix()),
        matrices(cell.hidden_matrix()), optional(matrices(cell.second_matrix()), !needs_second),
        optional_floats(cell.width()), optional_floats(3 * cell.size),
        optional(elements(Type::kInt32, cell.batch)), hidden, memory,
        floats(span_of({rows, cell.outputs}, {y_stride, 1})), hidden, memory},
       cell.work(),
       cell.scratch_size(),
       run});
}

SharedStep gru_step(size_t batch, size_t size, bool packed, bool origin_mode,
                    Activation gate_activation, Activation activation) {
  const size_t count = batch * size;
  const auto matrix = [=](const float* data, size_t gates) {
    return Matrix{data, size, gates * size, packed};
  };
  const auto run = [=](const Context& context, Operands at, Scratch) {
    const float* previous = at[1];
    const Rows<float> state{at[5], size};
    const GruStep step{batch, size, {gate_activation}, {activation}, origin_mode, {at[6], 3 * size},
                       state, state};
    copy_or_zero(previous, count, state.data);
    start_gates(context, at[0], at[4], batch, step.gates);
    step.reset_before(context, matrix(previous ? at[2] : nullptr, 2),
                      matrix(previous ? at[3] : nullptr, 1), {at[7], size});
  };
  return share({{floats(3 * count), optional_floats(count), matrices(matrix(nullptr, 2)),
                 matrices(matrix(nullptr, 1)), optional_floats(3 * size), floats(count),
                 floats(3 * count), floats(count)},
                3.0 * count * (size + 16),
                {},
                run});
}

SharedStep lstm_step(size_t batch, size_t size, bool packed, float cell_clip) {
  const size_t count = batch * size;
  const Activation sigmoid("sigmoid"), tanh("tanh");
  const auto matrix = [=](const float* data) { return Matrix{data, size, 4 * size, packed}; };
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    const LstmStep step{batch,         size,          {sigmoid},    {tanh},
                        tanh,          at[5],         cell_clip,    {scratch.shared(), 4 * size},
                        {at[1], size}, {at[7], size}, {at[6], size}};
    copy_or_zero(at[2], count, step.cell.data);
    start_gates(context, at[0], at[4], batch, step.gates);
    step.run(context, matrix(at[1] ? at[3] : nullptr));
  };
  return share({{floats(4 * count), optional_floats(count), optional_floats(count),
                 matrices(matrix(nullptr)), optional_floats(4 * size), optional_floats(3 * size),
                 floats(count), floats(count)},
                4.0 * count * (size + 16),
                {4 * count * sizeof(float), 0},
                run});
}

}  // namespace neonrpc
