#include "bindings/bindings.h"

namespace neonrpc::bindings {

void bind_steps(py::module_& module) {
  py::class_<Step, SharedStep>(module, "Step", py::module_local())
      .def_readonly("table_bytes", &Step::table_bytes)
      .def("scratch_bytes",
           [](const Step& step, size_t threads) { return step.scratch.total(threads); });
  module.def("copy_step", copy_step);
  module.def("take_step", take_step);
  module.def("formula_step", formula_step);
  module.def("add_bias_step", add_bias_step);
  module.def("softmax_step", softmax_step);
  module.def("reduce_step", [](std::string_view kind, size_t outer, size_t length, size_t inner) {
    return reduce_step(named<Reduction>(kind, {"sum", "mean", "maximum", "minimum"}), outer, length,
                       inner);
  });
  module.def("normalise_step", normalise_step);
  module.def("attention_step", attention_step);
  module.def("cast_step", cast_step);
  module.def("narrow_step", narrow_step);
  module.def("exact_step", exact_step);
  module.def("where_step", where_step);
  module.def("typed_reduce_step", typed_reduce_step);
  module.def("running_sum_step", running_sum_step);
  module.def("require_step", require_step);
  module.def("lookup_step", lookup_step);
  module.def("scatter_step", scatter_step);
  module.def("top_k_step", top_k_step);
  module.def("non_zero_step", non_zero_step);
  module.def("suppress_step", suppress_step);
  module.def("packed_bytes", [](size_t depth, size_t columns, Precision precision) {
    return matrices({nullptr, depth, columns, true, precision}).bytes;
  });
  module.def("pack_step", pack_step);
  module.def("product_step", product_step);
  module.def("direct_conv_step", direct_conv_step);
  module.def("depthwise_conv_step", depthwise_conv_step);
  module.def("planar_conv_step", planar_conv_step);
  module.def("planar_depthwise_conv_step", planar_depthwise_conv_step);
  module.def("winograd_conv_step", winograd_conv_step);
  module.def("separable_conv_step", separable_conv_step);
  module.def("winograd_weights_step", winograd_weights_step);
  module.def("winograd_pack_step", winograd_pack_step);
  module.def("integer_packed_bytes", [](const IntegerPacking& packing) { return packing.bytes(); });
  module.def("integer_pack_step", integer_pack_step);
  module.def("integer_conv_step", integer_conv_step);
  module.def("quantise_step", quantise_step);
  module.def("dequantise_step", dequantise_step);
  module.def("integer_add_step", integer_add_step);
  module.def("table_step", table_step);
  module.def("flip_step", flip_step);
  module.def("pool_step", pool_step);
  module.def("resize_step", resize_step);
  module.def("picture_step", picture_step);
  module.def("fourier_step", fourier_step);
  module.def("filterbank_step", filterbank_step);
  module.def("overlap_add_step", overlap_add_step);
  module.def("cell_step", cell_step);
  module.def("gru_step", gru_step);
  module.def("lstm_step", lstm_step);
}

}  // namespace neonrpc::bindings
