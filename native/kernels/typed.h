// Kernels for any type of element. Integers wrap round when they overflow.
//
// They are plain loops, which the build has the compiler turn into vector code: there are too many
// pairs of types to spell out.
#pragma once

#include <string_view>

#include "kernels/strides.h"
#include "kernels/types.h"
#include "runtime/context.h"
#include "runtime/scratch.h"

namespace neonrpc {

// out[i] = f(in[0][i], ...), for arrays that do not overlap `out`.
using TypedLoop = void (*)(size_t count, void* out, const void* const* in);

// One of a float16's two types must be float32.
TypedLoop find_cast(Type from, Type to);
// A function of two operands, as Exact in neonrpc.proto. Dividing by 0 throws BeyondRange.
TypedLoop find_exact(std::string_view name, Type type);
TypedLoop find_where(Type type);

// A loop over operands that are views of the result's shape.
class Broadcast {
 public:
  Broadcast(TypedLoop loop, const Shape& shape, const std::vector<Shape>& strides,
            const std::vector<Type>& types, Type result);

  double work() const { return 4.0 * count_ * operands_.size(); }
  void run(const Context& context, const void* const* in, void* out) const;

 private:
  struct Operand {
    StridedAxes axes;
    size_t bytes;
  };

  TypedLoop loop_;
  size_t count_, result_bytes_;
  std::vector<Operand> operands_;
};

// x is [outer, length, inner].
struct Lines {
  size_t outer, length, inner;
};

using LineKernel = void (*)(const Context&, Lines, const void* x, void* out);

// "add", "mul", "minimum" or "maximum" along each line, in order.
LineKernel find_reduction(std::string_view name, Type type);
LineKernel find_running_sum(Type type);

// x is [batch, extents..., inner], and the indices are [batch, count, extents.size()]. Either may
// have one entry for the whole batch. An index that is out of range throws BeyondRange.
struct Indexing {
  size_t batch;
  bool shares_x, shares_indices;
  Shape extents;
  size_t inner, count;
  Type type, index_type;
};

void lookup(const Context& context, const Indexing& how, const void* x, const void* indices,
            void* out);

using UpdateRows = void (*)(const size_t* places, size_t count, size_t inner, const void* updates,
                            void* out);
// "none", or one of the reductions.
UpdateRows find_update(std::string_view name, Type type);

void scatter(const Context& context, const Indexing& how, UpdateRows update, const void* x,
             const void* indices, const void* updates, void* out);

// Of equal values the earlier comes first, and NaN is above all numbers.
struct TopK {
  Lines lines;
  size_t count;
  bool smallest;
  Type type;

  ScratchSize scratch_size() const;
  void run(const Context& context, const void* x, void* values, int64_t* indices,
           Scratch scratch) const;
};

// Each row's true places, followed by zeros, and their number.
void non_zero(const Context& context, const uint8_t* mask, size_t rows, size_t length,
              int64_t* places, int64_t* counts);

// Non-maximum suppression, as Suppress in neonrpc.proto. With `labels`, one for each box, only
// boxes of the same label suppress each other.
struct Suppression {
  size_t batch, classes, boxes, most;

  ScratchSize scratch_size() const;
  void run(const Context& context, const float* corners, const float* scores, float most_overlap,
           const float* score_floor, const float* labels, int64_t* kept, Scratch scratch) const;
};

}  // namespace neonrpc
