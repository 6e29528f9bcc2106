#include "backend/cuda/product_shapes.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tacit::cuda {
namespace {

int64_t strips_of(const Product& product) {
  int64_t strips = 0;
  for (const Target& target : targets_of(product)) strips += target.weights.strips();
  return strips;
}

int most_tiles(const Product& product) {
  int tiles = 0;
  for (const Target& target : targets_of(product)) tiles = std::max(tiles, target.weights.tiles);
  return tiles;
}

int64_t resident_narrow_warps(const Card& card) {
  return int64_t{NarrowProduct::kMostWarps} * card.multiprocessors;
}

// As many as let `tasks` fill `slots` once, with at least so many columns in each.
int splits_to_fill(const Product& product, int64_t tasks, int64_t slots, int least_columns) {
  if (product.group_count > 0) return 1;
  const int most = product.targets[0].weights.inputs / least_columns;
  return std::max(static_cast<int>(std::min<int64_t>(slots / tasks, most)), 1);
}

}  // namespace

bool has_form(const Product& product, Form form) {
  const size_t count = product.shared_rows > 0 ? Product::kSharedTarget + 2 : product.target_count;
  return std::ranges::any_of(std::span(product.targets).first(count),
                             [&](const Target& target) { return target.weights.form == form; });
}

int64_t weight_bytes_of(const Product& product) {
  int64_t bytes = 0;
  for (const Target& target : targets_of(product)) bytes += target.weights.matrix_bytes;
  return bytes * product.heads;
}

// A warp should have enough tiles to keep two on their way, and the card enough warps.
int fixed_splits(const Product& product, int64_t matrices) {
  constexpr int64_t kEnoughWarps = 3000;
  constexpr int kMostTilesEach = 12;
  const int64_t strips = matrices * strips_of(product);
  const int tiles = most_tiles(product);
  const int most = std::min(NarrowProduct::kWarps / (product.gated ? 2 : 1), tiles / 2);
  int splits = 1;
  while (2 * splits <= most &&
         (strips * splits < kEnoughWarps || tiles > splits * kMostTilesEach)) {
    splits *= 2;
  }
  return splits;
}

// A small product is bound by the time that one warp takes, so it gets as many as run at once.
int fastest_splits(const Card& card, const Product& product, int64_t groups) {
  constexpr int kMostTilesInOneWave = 6;
  const int tiles = most_tiles(product);
  for (const int warps : {24, 12, 8, 4, 2}) {
    const int splits = product.gated ? warps / 2 : warps;
    if (splits > tiles || !runs_in_one_wave(card, product, groups, splits)) continue;
    if (tiles <= splits * kMostTilesInOneWave) return splits;
  }
  return fixed_splits(product, groups);
}

bool runs_in_one_wave(const Card& card, const Product& product, int64_t groups, int splits) {
  return groups * strips_of(product) * splits <= resident_narrow_warps(card);
}

int strips_for_each_warp(const Card& card, const Product& product, int64_t groups) {
  constexpr int kTilesWorthAWarp = 4;
  if (product.target_count > 1 || product.targets[0].weights.form == Form::kStored) return 1;
  const int64_t waves = groups * strips_of(product) / resident_narrow_warps(card);
  return std::max(std::min(kTilesWorthAWarp / most_tiles(product), static_cast<int>(waves / 2)), 1);
}

WideProduct shape_wide(const Card& card, const Product& product, int block_rows) {
  constexpr int kResidentWarps = 8;
  WideProduct job{.product = product, .block_rows = block_rows};
  const int64_t groups = product.group_count > 0
                             ? product.group_count
                             : product.heads * divide_up(product.rows, block_rows);
  const int warps = WideProduct::warps_for(block_rows);
  job.splits =
      splits_to_fill(product, divide_up(job.pairs(), warps) * groups,
                     int64_t{card.multiprocessors} * kResidentWarps / warps, kInputMultiple);
  return job;
}

WideProduct shape_float_wide(const Card& card, const Product& product) {
  constexpr int kResidentWarps = 8;
  constexpr int kLeastColumns = 128;
  WideProduct job{.product = product, .block_rows = WideProduct::kFloatRows};
  const int64_t groups = product.heads * divide_up(product.rows, job.block_rows);
  job.splits = splits_to_fill(product, job.pairs() * groups,
                              int64_t{card.multiprocessors} * kResidentWarps, kLeastColumns);
  return job;
}

}  // namespace tacit::cuda
