// The matrix product in float16.
#include "kernels/gemm_blocks.h"

namespace neonrpc {

#if NEONRPC_IS_NEON
namespace {

// 16 sums, 8 rows of factors and 2 weights use 26 of the 32 registers.
struct HalfTiles {
  static constexpr size_t kRows = 8, kNarrowRows = 8;
  static constexpr size_t panels_for(size_t rows) { return rows == 1 ? 4 : rows < 4 ? 2 : 1; }
};

}  // namespace

void multiply(const Context& context, const ProductOf<Half>& product, const Matrix& weights) {
  if (product.rows == 0 || weights.columns == 0) return;
  const size_t threads = threads_for(context, work_of_product(product.rows, weights) / 2);
  BlockedProduct<Half, HalfTiles>::multiply(context, threads, product, weights);
}
#else
void multiply(const Context&, const ProductOf<Half>&, const Matrix&) {
  throw std::logic_error("this back end does not compute in float16");
}
#endif

}  // namespace neonrpc
