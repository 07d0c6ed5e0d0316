#include "kernels/attention.h"

#include "kernels/softmax.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

// Each block reads all of a head's keys and values, so it is a few tiles of the product at least.
size_t block_queries(const Attention& attention) {
  const size_t fitting = processor.first_cache / 2 / sizeof(float) / attention.keys;
  return std::min(std::max<size_t>(fitting / kTileRows, 4) * kTileRows, attention.queries);
}

// Of the matrix of a head, and its two strides.
struct Place {
  size_t offset, row, column;
};

Place place_of(size_t head, const Shape& heads, const Shape& strides) {
  size_t offset = 0;
  for (size_t i = heads.size(); i-- > 0; head /= heads[i]) offset += head % heads[i] * strides[i];
  return {offset, strides[heads.size()], strides.back()};
}

void run_head(const Context& context, const Attention& attention, const AttentionOperands& operands,
              size_t head, size_t begin, size_t end, float* room) {
  const auto place = [&](const Shape& strides) { return place_of(head, attention.heads, strides); };
  const auto packed = [&](const float* data, Place at, size_t depth, size_t columns) {
    pack(context, data + at.offset, at.row, at.column, depth, columns, room);
    const Matrix matrix{room, depth, columns};
    room += matrix.floats();
    return matrix;
  };
  const auto rows_of = [&](auto* data, const Shape& strides) {
    const Place at = place(strides);
    return Rows<std::remove_pointer_t<decltype(data)>>{data, at.row}.from(0, at.offset);
  };
  const size_t length = attention.keys, block = block_queries(attention);
  const Matrix keys = packed(operands.keys, place(attention.key_strides), attention.depth, length);
  const Matrix values =
      packed(operands.values, place(attention.value_strides), length, attention.width);
  const Rows<const float> queries = rows_of(operands.queries, attention.query_strides);
  const Rows<const float> mask = rows_of(operands.mask, attention.mask_strides);
  const Rows<float> out = rows_of(operands.out, attention.out_strides);
  const Rows<float> scores{room, length}, shares{room + round_up(block * length, kPanel), length};
  const float scale = operands.scale;
  for (size_t first = begin; first < end; first += block) {
    const size_t count = std::min(block, end - first);
    multiply(context, Product{count, queries.from(first, 0), {}, scores}, keys);
    if (mask.data) {
      for (size_t i = 0; i < count; ++i) {
        map(
            length, scores[i], [=](F32 x, F32 bias) { return x * scale + bias; }, scores[i],
            mask[first + i]);
      }
    } else if (scale != 1) {
      map(count * length, scores.data, [=](F32 x) { return x * scale; }, scores.data);
    }
    softmax(context, scores.data, count, length, 1, shares.data);
    multiply(context, Product{count, shares, {}, out.from(first, 0)}, values);
  }
}

}  // namespace

ScratchSize Attention::scratch_size() const {
  const size_t packed =
      Matrix{nullptr, depth, keys}.floats() + Matrix{nullptr, keys, width}.floats();
  return {0, (packed + 2 * round_up(block_queries(*this) * keys, kPanel)) * sizeof(float)};
}

void Attention::run(const Context& context, const AttentionOperands& operands,
                    Scratch scratch) const {
  const size_t count = count_of(heads), threads = threads_for(context, work());
  // With few heads, the threads share out their queries too.
  const bool by_head = count % threads == 0 || count >= 3 * threads;
  const size_t part = divide_up(queries, by_head ? 1 : threads), parts = divide_up(queries, part);
  const Context alone(context, 1);
  parallel_for(context, threads, count * parts, [&](size_t task, size_t worker) {
    const size_t begin = task % parts * part;
    run_head(alone, *this, operands, task / parts, begin, std::min(begin + part, queries),
             scratch.of(worker));
  });
}

}  // namespace neonrpc
