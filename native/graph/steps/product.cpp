#include "graph/steps.h"
#include "graph/steps/alternator.h"
#include "runtime/thread_pool.h"

namespace neonrpc {

namespace {

SharedStep pack_floats(const Shape& shape, const Shape& strides, const Matrix& matrix) {
  const auto run = [=](const Context& context, Operands at, Scratch) {
    for (size_t i = 0; i < shape[0]; ++i) {
      pack(context, at[0] + i * strides[0], strides[1], strides[2], matrix.depth, matrix.columns,
           at[1] + i * matrix.floats());
    }
  };
  const size_t packed = shape[0] * matrix.floats();
  return share({{floats(span_of(shape, strides)), floats(packed)}, 8.0 * packed, {}, run});
}

SharedStep pack_narrowed(const Shape& shape, const Shape& strides, const Matrix& matrix) {
  constexpr float kLargestHalf = 65504;
  const auto run = [=](const Context& context, Operands at, Scratch scratch) {
    for (size_t i = 0; i < shape[0]; ++i) {
      const float largest = pack_narrow(context, at[0] + i * strides[0], strides[1], strides[2],
                                        matrix, at[1] + i * matrix.floats(), scratch.shared());
      if (matrix.precision == Precision::kFloat16 && largest > kLargestHalf) {
        throw BeyondRange(
            "has a value beyond float16's range of 65504; load it with precision='int8' or "
            "'float32'");
      }
    }
  };
  return share({{floats(span_of(shape, strides)), matrices(matrix, shape[0])},
                16.0 * count_of(shape),
                {narrowing_floats(matrix.depth) * sizeof(float), 0},
                run});
}

template <class Real>
SharedStep product_of(Type type, const Shape& shape, const Shape& strides, const Matrix& form,
                      Activation activation) {
  const size_t count = shape[0], rows = shape[1], columns = form.columns;
  const size_t matrix_stride = strides[0], row_stride = strides[1], results = rows * columns;
  const double work = double(count) * std::max<size_t>(rows, 4) * (form.depth + 4) * columns;
  const auto run = [=, backwards = Alternator()](const Context& context, Operands at, Scratch) {
    Matrix weights = form;
    weights.data = at[1];
    const Rows<const Real> residual{at.as<Real>(3), columns};
    const size_t threads = count == 1 ? 1 : threads_for(context, work);
    parallel_for(context, count >= threads ? threads : 1, count, [&](size_t i) {
      multiply(context,
               ProductOf<Real>{rows,
                               {at.as<Real>(0) + i * matrix_stride, row_stride},
                               {at.as<Real>(2), 0},
                               {at.as<Real>(4) + i * results, columns},
                               activation,
                               backwards(),
                               residual.from(i * rows, 0)},
               weights[i]);
    });
  };
  const Extent out = elements(type, count * results);
  return share(type, {{elements(type, span_of(shape, strides)), matrices(form, count),
                       optional_elements(type, columns), optional(out), out},
                      work,
                      {},
                      run});
}

}  // namespace

SharedStep pack_step(const Shape& shape, const Shape& strides, Precision precision) {
  const Matrix matrix{nullptr, shape.at(1), shape.at(2), true, precision};
  require(strides.at(2) == 1 || strides[1] == 1, "a matrix is contiguous in neither direction");
  return (precision == Precision::kFloat32 ? pack_floats : pack_narrowed)(shape, strides, matrix);
}

SharedStep product_step(Type type, const Shape& shape, const Shape& strides, size_t columns,
                        bool packed, Precision precision, Activation activation) {
  require(strides.at(2) == 1, "the rows are not contiguous");
  const Matrix form{nullptr, shape.at(2), columns, packed, precision};
  require(precision == Precision::kFloat32 || (packed && form.depth > 0), "no such matrix");
  if (type == Type::kFloat32) return product_of<float>(type, shape, strides, form, activation);
  require(precision == Precision::kFloat16 && activation.takes_halves(),
          "the product needs float32");
  return product_of<Half>(type, shape, strides, form, activation);
}

}  // namespace neonrpc
