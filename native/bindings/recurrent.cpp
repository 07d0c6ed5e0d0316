#include "kernels/recurrent.h"

#include "bindings/bindings.h"
#include "kernels/add_bias.h"
#include "kernels/gru.h"
#include "kernels/lstm.h"

namespace neonrpc::bindings {
namespace {

void copy_or_zero(const float* from, size_t count, float* to) {
  from ? std::copy_n(from, count, to) : std::fill_n(to, count, 0.0f);
}

void start_gates(const Context& context, const float* gates, const float* bias, size_t batch,
                 Rows<float> out) {
  if (!bias) return copy_or_zero(gates, batch * out.stride, out.data);
  add_bias(context, gates, batch, out.stride, bias, 0, out.stride, out.data);
}

py::tuple gru_step(const Context& context, const Floats& gates, const MaybeFloats& hidden,
                   const Floats& gate_weight, const Floats& state_weight, const MaybeFloats& bias,
                   bool origin_mode, std::string_view gate_activation,
                   std::string_view activation) {
  const size_t batch = extent(gates, 0), size = extent(state_weight, 0);
  const float *projected = data_of(gates, {batch, 3 * size}), *biases = data_of(bias, {3 * size});
  const float* previous = data_of(hidden, {batch, size});
  const Matrix gate_matrix{data_of(gate_weight, {size, 2 * size}), size, 2 * size};
  const Matrix state_matrix{data_of(state_weight, {size, size}), size, size};
  Floats next = new_array({batch, size}), activated = new_array({batch, 3 * size}),
         reset = new_array({batch, size});
  const Rows<float> state{next.mutable_data(), size}, reset_hidden{reset.mutable_data(), size};
  const GruStep step{batch,
                     size,
                     Activation(gate_activation),
                     Activation(activation),
                     origin_mode,
                     {activated.mutable_data(), 3 * size},
                     state,
                     state};
  if (next.size() > 0) {
    without_gil([&] {
      copy_or_zero(previous, batch * size, state.data);
      start_gates(context, projected, biases, batch, step.gates);
      step.reset_before(context, previous ? &gate_matrix : nullptr,
                        previous ? &state_matrix : nullptr, reset_hidden);
    });
  }
  return py::make_tuple(next, activated, reset);
}

py::tuple lstm_step(const Context& context, const Floats& gates, const MaybeFloats& hidden,
                    const MaybeFloats& cell, const Floats& weight, const MaybeFloats& bias,
                    const MaybeFloats& peepholes, float cell_clip) {
  const size_t batch = extent(gates, 0), size = extent(weight, 0);
  const float *projected = data_of(gates, {batch, 4 * size}), *biases = data_of(bias, {4 * size});
  const float *previous = data_of(hidden, {batch, size}), *old_cell = data_of(cell, {batch, size});
  const Matrix matrix{data_of(weight, {size, 4 * size}), size, 4 * size};
  Floats next = new_array({batch, size}), next_cell = new_array({batch, size});
  const Buffer<float> scratch(batch * 4 * size);
  const Activation tanh("tanh");
  const LstmStep step{batch,
                      size,
                      Activation("sigmoid"),
                      tanh,
                      tanh,
                      data_of(peepholes, {3, size}),
                      cell_clip,
                      {scratch.data(), 4 * size},
                      {previous, size},
                      {next_cell.mutable_data(), size},
                      {next.mutable_data(), size}};
  if (next.size() > 0) {
    without_gil([&] {
      copy_or_zero(old_cell, batch * size, step.cell.data);
      start_gates(context, projected, biases, batch, step.gates);
      step.run(context, previous ? &matrix : nullptr);
    });
  }
  return py::make_tuple(next, next_cell);
}

// A stack of layers, each of one cell or of a forward and a reverse one.
class Recurrent {
 public:
  Recurrent(std::string_view kind, size_t directions)
      : kind_(named<CellKind>(kind, {"gru_reset_before", "gru_reset_after", "lstm"})),
        directions_(directions) {
    require(directions == 1 || directions == 2, "a layer has one or two directions");
  }
  Recurrent(const Recurrent&) = delete;

  void add_cell(bool reverse, const Floats& input, const Floats& hidden,
                const MaybeFloats& input_bias, const MaybeFloats& hidden_bias,
                const MaybeFloats& peepholes, const MaybeFloats& projection, float cell_clip,
                const std::array<std::string, 3>& activations) {
    const size_t gates = kind_ == CellKind::kLstm ? 4 : 3, size = extent(input, 1) / gates,
                 width = gates * size;
    const size_t inputs = extent(input, 0), outputs = projection ? extent(*projection, 1) : size;
    require(inputs > 0 && size > 0 && outputs > 0, "a cell cannot be empty");
    require(kind_ == CellKind::kLstm || !projection, "only an LSTM has a projection");
    if (!cells_.empty()) {
      const Cell& first = *cells_[0];
      require(size == first.size() && outputs == first.outputs() &&
                  inputs == (cells_.size() < directions_ ? first.inputs() : directions_ * outputs),
              "the cells do not fit together");
    }
    const CellWeights weights{kind_,
                              reverse,
                              {data_of(input, {inputs, width}), inputs, width},
                              {data_of(hidden, {outputs, width}), outputs, width},
                              data_of(input_bias, {width}),
                              data_of(hidden_bias, {width}),
                              data_of(peepholes, {3, size}),
                              {data_of(projection, {size, outputs}), size, outputs},
                              cell_clip,
                              Activation(activations[0]),
                              Activation(activations[1]),
                              Activation(activations[2])};
    std::unique_ptr<Cell> cell;
    without_gil([&] { cell = std::make_unique<Cell>(weights); });
    cells_.push_back(std::move(cell));
  }

  // Returns y and the final state, (h,) or (h, c). Without a batch axis in x, they have none
  // either.
  py::tuple run(const Context& context, const Floats& x, const std::vector<Floats>& state,
                const std::optional<std::vector<size_t>>& lengths) const {
    require(!cells_.empty() && cells_.size() % directions_ == 0, "a layer lacks a cell");
    const Cell& first = *cells_[0];
    Shape shape = shape_of(x);
    require((shape.size() == 2 || shape.size() == 3) && shape.back() == first.inputs(),
            "x does not match the weights");
    const size_t steps = shape[0], batch = shape.size() == 3 ? shape[1] : 1,
                 parts = first.is_lstm() ? 2 : 1;
    require(state.empty() || state.size() == parts, "the state has the wrong number of arrays");
    require(
        !lengths || (lengths->size() == batch && std::all_of(lengths->begin(), lengths->end(),
                                                             [&](size_t n) { return n <= steps; })),
        "the lengths do not match x");

    py::tuple results(1 + parts);
    shape.back() = directions_ * first.outputs();
    Floats y = new_array(shape);
    results[0] = y;
    float* carried[2] = {};
    shape[0] = cells_.size();
    for (size_t i = 0; i < parts; ++i) {
      shape.back() = i == 0 ? first.outputs() : first.size();
      Floats part = new_array(shape);
      const bool given = !state.empty() && state[i].size() > 0;
      require(!given || state[i].size() == part.size(), "the state has the wrong size");
      copy_or_zero(given ? state[i].data() : nullptr, part.size(),
                   carried[i] = part.mutable_data());
      results[1 + i] = part;
    }
    const Sequences all{steps,
                        batch,
                        lengths ? lengths->data() : nullptr,
                        {x.data(), first.inputs()},
                        {y.mutable_data(), directions_ * first.outputs()},
                        carried[0],
                        carried[1]};
    if (y.size() > 0) without_gil([&] { run_stack(context, all); });
    return results;
  }

 private:
  // Layers write to y and to one spare buffer in turn, so that the last one writes to y.
  void run_stack(const Context& context, Sequences layer) const {
    const size_t layers = cells_.size() / directions_, outputs = cells_[0]->outputs();
    const Rows<float> y = layer.y;
    const Buffer<float> spare =
        layers > 1 ? Buffer<float>(layer.steps * layer.batch * y.stride) : Buffer<float>();
    for (size_t level = 0; level < layers; ++level) {
      const Rows<float> out = (layers - level) % 2 == 1 ? y : Rows<float>{spare.data(), y.stride};
      for (size_t direction = 0; direction < directions_; ++direction) {
        layer.y = out.from(0, direction * outputs);
        cells_[level * directions_ + direction]->run(context, layer);
        layer.hidden += layer.batch * outputs;
        if (layer.cell) layer.cell += layer.batch * cells_[0]->size();
      }
      layer.x = out;
    }
  }

  CellKind kind_;
  size_t directions_;
  std::vector<std::unique_ptr<Cell>> cells_;
};

}  // namespace

void bind_recurrent(py::module_& module) {
  module.def("gru_step", gru_step);
  module.def("lstm_step", lstm_step);
  py::class_<Recurrent>(module, "Recurrent", py::module_local())
      .def(py::init<std::string_view, size_t>())
      .def("add_cell", &Recurrent::add_cell)
      .def_static("scratch_bytes", &Cell::scratch_bytes)
      .def("run", &Recurrent::run);
}

}  // namespace neonrpc::bindings
