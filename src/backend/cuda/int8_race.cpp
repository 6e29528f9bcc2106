#include "backend/cuda/int8_race.h"

#include <algorithm>
#include <vector>

#include "backend/cuda/link_check.h"
#include "base/random_bits.h"
#include "checkpoint/blocks/codebooks.h"

namespace tacit::cuda {
namespace {

// A card draws less power on zeros, and so runs faster. These bytes make ordinary numbers in every
// float type.
Memory random_memory(Stream& stream, int64_t bytes) {
  std::vector<uint64_t> words(1 << 15);
  for (size_t i = 0; i < words.size(); ++i) {
    words[i] = (mix_bits(i) & 0x8787878787878787) | 0x3838383838383838;
  }
  Memory memory(bytes);
  const int64_t piece = std::ssize(words) * 8;
  for (int64_t done = 0; done < bytes; done += piece) {
    stream.copy(memory.data() + done, words.data(), std::min(piece, bytes - done));
  }
  stream.synchronize();
  return memory;
}

}  // namespace

ProductTimes race_int8(Context& context, Products& products, RankGroup& group, WeightType type,
                       int64_t width) {
  constexpr int kRounds = 3;  // in turn, as the card's clock is still rising
  // Either kernel then fills the card a whole number of times, or nearly.
  const int64_t rows =
      int64_t{4} * kInt8BlockRows * std::max(context.card().multiprocessors / 8, 1);
  Stream& stream = context.stream();
  Weights weights =
      GpuMatrix({.type = type, .shape = {width, width}}, MatrixUse::kProduct, false).weights;
  const Memory tiles = random_memory(stream, weights.matrix_bytes);
  const Memory inputs = random_memory(stream, rows * width * 4);
  const Memory books(sizeof(Codebooks));
  const Memory rounded(rows * rounded_row_bytes(width));
  const Memory results(rows * width * 4);
  stream.copy(books.data(), &codebooks(), books.size());
  weights.data = tiles.data();
  weights.books = books.data<Codebooks>();

  const Product in_bf16{
      .in = {.data = inputs.data(), .stride = width},
      .targets = {Target{.weights = weights,
                         .out = as_staged({results.data<float>(), rows, width, width})}},
      .rows = static_cast<int32_t>(rows)};
  const Graph bf16 = record_graph(context, [&] { products.multiply(in_bf16); });
  const Graph int8 = record_graph(context, [&] {
    Product product = in_bf16;
    product.in = round_to_int8(stream, {inputs.data<float>(), rows, width, width}, rounded.data());
    products.multiply_int8(product);
  });
  ProductTimes best{INFINITY, INFINITY};
  for (int round = 0; round < kRounds; ++round) {
    best.bf16 = std::min(best.bf16, time_replay(context, group, bf16));
    best.int8 = std::min(best.int8, time_replay(context, group, int8));
  }
  return best;
}

}  // namespace tacit::cuda
