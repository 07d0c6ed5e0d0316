// out = softmax(queries @ keys * scale + mask) @ values, for each head.
//
// A few queries at a time go through all of it, so the scores stay in the cache and never exist
// whole.
#pragma once

#include "kernels/gemm.h"
#include "kernels/strides.h"

namespace neonrpc {

struct AttentionOperands {
  const float *queries, *keys, *values, *mask;  // the last may be null
  float scale;
  float* out;
};

struct Attention {
  Shape heads;  // the leading axes
  size_t queries, keys, depth, width;
  // Each has those of the heads, and then of a matrix: [queries, depth], [depth, keys], [keys,
  // width], [queries, keys] and [queries, width]. Rows are contiguous, or for the second and third
  // columns.
  Shape query_strides, key_strides, value_strides, mask_strides, out_strides;

  double work() const { return double(count_of(heads)) * queries * keys * (depth + width + 24); }
  ScratchSize scratch_size() const;
  void run(const Context& context, const AttentionOperands& operands, Scratch scratch) const;
};

}  // namespace neonrpc
