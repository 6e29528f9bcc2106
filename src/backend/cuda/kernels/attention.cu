// One paged attention for decode, prefill and trees, latent, grouped or windowed, dense or sparse.

#include "backend/cuda/kernels/attention_maths.cuh"
#include "backend/cuda/kernels/attention_splits.cuh"

namespace tacit::cuda {
namespace {

// Null if the row sees all its positions.
__device__ __forceinline__ const int32_t* selected_by(const Attention& job, int row, int head) {
  const Selection& selection = job.selection;
  if (!selection.limits(job.step[row].position)) return nullptr;
  return selection.slots_of(row, head);
}

// The queries and the keys of a block. Along x come the heads, along y the rows, latest first as
// they take longest, and along z the splits.
class BlockWork {
 public:
  __device__ __forceinline__ explicit BlockWork(const Attention& job)
      : job_(job),
        block_heads_(job.block_heads()),
        group_heads_(job.group_heads()),
        cached_head_(static_cast<int>(blockIdx.x) / job.blocks_per_group()),
        first_member_(static_cast<int>(blockIdx.x) % job.blocks_per_group() * job.columns),
        first_row_(static_cast<int>(gridDim.y - 1 - blockIdx.y) * job.rows_per_block),
        last_row_(std::min(first_row_ + job.rows_per_block, job.rows) - 1),
        keys_(keys_of(job, last_row_)),
        splits_(count_splits(job, keys_)),
        slots_(job.step[last_row_]),
        selected_(selected_by(job, last_row_, cached_head())) {}

  __device__ __forceinline__ int splits() const { return splits_; }
  static __device__ __forceinline__ int split() { return static_cast<int>(blockIdx.z); }

  // The first tile of keys in a split.
  __device__ __forceinline__ int first_tile(int split) const {
    return tiles_for(keys_) * split / splits_;
  }

  __device__ __forceinline__ int cached_head() const { return cached_head_; }
  __device__ __forceinline__ int last_row() const { return last_row_; }

  // kNoKey past the last key. A recent key has a recent_slot().
  template <bool kWindowed>
  __device__ __forceinline__ int slot(int key) const {
    if (key >= keys_) return kNoKey;
    if constexpr (kWindowed) {
      const int position = job_.step[last_row_].position;
      const int entry = key - job_.recent.count(position);
      if (entry < 0) return recent_slot(-1 - entry);
      if (!job_.recent.entries.is_cached(entry, position)) return kLastEntry;
      key = static_cast<int>(job_.recent.entries.start(entry));
    }
    return selected_ != nullptr ? selected_[key] : slots_[key];
  }

  struct Query {
    int row;  // -1 if the column has no query
    int head;
  };

  __device__ __forceinline__ Query query(int column) const {
    const int row = first_row_ + column / block_heads_;
    const int member = first_member_ + column % block_heads_;
    const bool present = row <= last_row_ && member < group_heads_;
    return {present ? row : -1, cached_head_ * group_heads_ + member};
  }

 private:
  const Attention& job_;
  int block_heads_;
  int group_heads_;
  int cached_head_;
  int first_member_;  // of the heads that share the cached one
  int first_row_;
  int last_row_;
  int keys_;
  int splits_;
  VisibleSlots slots_;
  const int32_t* selected_;
};

// What the warps hand to each other, in shared memory after the tiles.
template <class Value, int kColumns>
struct Handover {
  static constexpr int kScoreStride = kAttentionTileKeys + 4;  // a tile's lanes hit 32 banks

  std::array<float, kScoreParts * kColumns * kScoreStride> scores;  // [part][column][key]
  std::array<Value, kColumns * kWeightStride<Value>> weights;
  std::array<float, kColumns> factors;  // for the sums so far
};

// The running softmax of one column. Eight threads share it, and each takes four keys of a tile.
class Softmax {
 public:
  static constexpr int kThreads = kAttentionTileKeys / 4;

  static __device__ __forceinline__ int column() { return thread_index() / kThreads; }
  static __device__ __forceinline__ int first_key() { return thread_index() % kThreads * 4; }

  // Starts with a score whose value is zero.
  __device__ __forceinline__ void add_sink(float score) {
    peak_ = fmaxf(score, kNoScore);
    total_ = first_key() == 0 ? 1 : 0;
  }

  // Turns scores into weights, of which the first `visible` count. Returns the factor for the sums
  // so far.
  __device__ __forceinline__ float add(float4& scores, int visible, float scale) {
    const auto masked = [&](int i) { return i < visible ? value_of(scores, i) : kNoScore; };
    const float old_peak = peak_;
    peak_ =
        fmaxf(peak_,
              max_lanes<kThreads>(fmaxf(fmaxf(masked(0), masked(1)), fmaxf(masked(2), masked(3)))));
    const auto weight = [&](int i) {
      return i < visible ? exp2f((value_of(scores, i) - peak_) * scale) : 0;
    };
    scores = {weight(0), weight(1), weight(2), weight(3)};
    const float factor = exp2f((old_peak - peak_) * scale);
    total_ = fmaf(total_, factor, (scores.x + scores.y) + (scores.z + scores.w));
    return factor;
  }

  __device__ __forceinline__ float2 peak_and_total() const {
    return {peak_, sum_lanes<kThreads>(total_)};
  }

 private:
  float peak_ = kNoScore;
  float total_ = 0;
};

template <class Shared, size_t kColumnTiles>
__device__ __forceinline__ void hand_over_scores(const std::array<float4, kColumnTiles>& scores,
                                                 Shared& shared) {
  float* own = &shared.scores[warp_index() / 2 * 8 * kColumnTiles * Shared::kScoreStride +
                              warp_index() % 2 * 16];
#pragma unroll
  for (size_t tile = 0; tile < kColumnTiles; ++tile) {
    store_transposed(scores[tile], own + 8 * tile * Shared::kScoreStride, Shared::kScoreStride);
  }
}

template <int kColumns, class Shared>
__device__ __forceinline__ float4 take_scores(const Shared& shared) {
  float4 sum{};
#pragma unroll
  for (int part = 0; part < kScoreParts; ++part) {
    const float4 scores = *reinterpret_cast<const float4*>(
        &shared.scores[(part * kColumns + Softmax::column()) * Shared::kScoreStride +
                       Softmax::first_key()]);
    sum = {sum.x + scores.x, sum.y + scores.y, sum.z + scores.z, sum.w + scores.w};
  }
  return sum;
}

template <class Sums>
__device__ __forceinline__ void rescale(Sums& sums, const float* factors) {
#pragma unroll
  for (size_t tile = 0; tile < sums[0].size(); ++tile) {
    const float2 own = reinterpret_cast<const float2*>(factors + 8 * tile)[place_in_quad()];
#pragma unroll
    for (auto& part : sums) {
      float4& sum = part[tile];
      sum = {sum.x * own.x, sum.y * own.y, sum.z * own.x, sum.w * own.y};
    }
  }
}

// Where a split's partial results for a query lie.
__device__ __forceinline__ int64_t partial_index(const Attention& job, BlockWork::Query query) {
  return (int64_t{query.row} * job.heads + query.head) * job.most_splits + BlockWork::split();
}

// The sums pass through the tiles' memory, so that a warp can write a query's values in order.
template <class HeadShape, int kColumnTiles>
__device__ __forceinline__ void store_sums(const Attention& job, const BlockWork& work,
                                           const WeightedSums<HeadShape, kColumnTiles>& sums) {
  constexpr int kStride = HeadShape::kValueDim + 4;
  constexpr int kParts = HeadShape::kValueDim / kAttentionWarps / 16;
#pragma unroll
  for (int i = 0; i < kParts * kColumnTiles; ++i) {
    store_transposed(
        sums[i % kParts][i / kParts],
        shared_as<float>() + i / kParts * 8 * kStride + (warp_index() * kParts + i % kParts) * 16,
        kStride);
  }
  __syncthreads();

#pragma unroll 1
  for (int column = warp_index(); column < 8 * kColumnTiles; column += kAttentionWarps) {
    const BlockWork::Query query = work.query(column);
    if (query.row < 0) continue;
    const float* own = shared_as<float>() + column * kStride;
    if (work.splits() == 1) {
      store_attended(job, query.row, query.head, {0, job.value_dim},
                     [&](int value) { return own[value]; });
      continue;
    }
    auto* partial = reinterpret_cast<float4*>(job.partial_sums +
                                              partial_index(job, query) * job.padded_value_dim());
#pragma unroll
    for (int first = 0; first < HeadShape::kValueDim / 4; first += kLanes) {
      const int i = first + lane_index();
      if (4 * i < job.padded_value_dim()) partial[i] = reinterpret_cast<const float4*>(own)[i];
    }
  }
}

// That a multiprocessor has registers for.
template <class HeadShape, int kColumnTiles>
constexpr int kResidentBlocks = kColumnTiles == 1 || !HeadShape::kLatent ? 2 : 1;

template <class HeadShape, class Maths, bool kFp8, int kColumnTiles>
__global__ void __launch_bounds__(kAttentionThreads, (kResidentBlocks<HeadShape, kColumnTiles>))
    attention(const __grid_constant__ Attention job) {
  using Value = typename Maths::Value;
  using Tiles = KeyTiles<HeadShape, Value, kFp8>;
  constexpr int kColumns = 8 * kColumnTiles;
  // A block that is alone on its multiprocessor has no other to fill its stalls, but it has the
  // registers to widen a tile beside the products of the one before.
  constexpr bool kWidensEarly = kFp8 && kResidentBlocks<HeadShape, kColumnTiles> == 1;
  constexpr bool kWidensLate = kFp8 && !kWidensEarly;
  constexpr int kAhead = Tiles::kStages + (kWidensEarly ? 1 : 0);
  allow_next_kernel();
  const BlockWork work(job);
  if (BlockWork::split() >= work.splits()) return;

  const int begin = work.first_tile(BlockWork::split());
  const int end = work.first_tile(BlockWork::split() + 1);
  const auto own_slot = [&](int tile) {
    return work.slot<HeadShape::kWindowed>(tile * kAttentionTileKeys + Tiles::own_row());
  };
  Tiles tiles(job, work.last_row(), work.cached_head());
  const auto start = [&](int tile, int slot) {
    tiles.advance();
    return tile < end ? tiles.start(tile, slot) : tiles.start_nothing();
  };
  auto& shared = *reinterpret_cast<Handover<Value, kColumns>*>(shared_memory() + Tiles::kBytes);
  const bool has_column = Softmax::column() < kColumns;
  const BlockWork::Query query = work.query(Softmax::column());
  const int visible = has_column && query.row >= 0 ? keys_of(job, query.row) : 0;
  wait_for_earlier_kernels();

  // The queries are on their way while the slots are, which the keys have to wait for.
  const std::array first_slots{own_slot(begin), own_slot(begin + 1)};
  const Maths maths(job.keys.padded_dim(), [&](int column) -> const Value* {
    const auto [row, head] = work.query(column);
    if (row < 0) return nullptr;
    return static_cast<const Value*>(job.queries.from_row(row).data) +
           head * job.queries.head_stride;
  });
#pragma unroll
  for (int i = 0; i < Tiles::kStages; ++i) start(begin + i, first_slots[i]);
  if constexpr (kWidensEarly) {
    const int slot = own_slot(begin + Tiles::kStages);
    tiles.widen_early(begin);
    start(begin + Tiles::kStages, slot);
  }

  Softmax softmax;
  if constexpr (HeadShape::kWindowed) {
    if (visible > 0 && BlockWork::split() == 0)
      softmax.add_sink(job.recent.sinks[query.head] / job.scale);
  }
  WeightedSums<HeadShape, kColumnTiles> sums{};

  for (int tile = begin; tile < end; ++tile) {
    const int next_slot = own_slot(tile + kAhead);
    const Value* rows = tiles.template finish<kWidensEarly>(tile);
    if constexpr (kWidensLate) start(tile + kAhead, next_slot);
    hand_over_scores(maths.score(rows, Tiles::kRowStride), shared);
    __syncthreads();
    if (has_column) {
      float4 scores = take_scores<kColumns>(shared);
      const int first_key = tile * kAttentionTileKeys + Softmax::first_key();
      const float factor = softmax.add(scores, visible - first_key, job.scale * kLog2E);
      if (Softmax::first_key() == 0) shared.factors[Softmax::column()] = factor;
      Maths::store_weights(
          &shared.weights[Softmax::column() * kWeightStride<Value> + Softmax::first_key()], scores);
    }
    __syncthreads();
    if constexpr (kWidensEarly) tiles.widen_early(tile + 1);
    rescale(sums, shared.factors.data());
    Maths::accumulate(
        rows + HeadShape::kValueStart + warp_index() * (HeadShape::kValueDim / kAttentionWarps),
        Tiles::kRowStride, shared.weights.data(), sums);
    __syncthreads();
    if constexpr (!kWidensLate) start(tile + kAhead, next_slot);
  }

  const bool partial = work.splits() > 1;
  const float2 totals = softmax.peak_and_total();
  if (has_column && Softmax::first_key() == 0) {
    shared.factors[Softmax::column()] = partial || totals.y == 0 ? 1 : 1 / totals.y;
    if (query.row >= 0 && partial) job.partial_totals[partial_index(job, query)] = totals;
    if (query.row >= 0 && query.head == 0 && BlockWork::split() == 0 && job.most_splits > 1) {
      job.split_counts[query.row] = work.splits();
    }
  }
  __syncthreads();
  rescale(sums, shared.factors.data());
  store_sums<HeadShape, kColumnTiles>(job, work, sums);
}

struct Kernel {
  void (*function)(Attention);
  int shared_bytes;
  int most_blocks;
};

template <class HeadShape, class Maths, int kColumnTiles>
Kernel choose_for_cache(const Attention& job) {
  using Value = typename Maths::Value;
  constexpr int kHandover = sizeof(Handover<Value, 8 * kColumnTiles>);
  constexpr int kBlocks = kResidentBlocks<HeadShape, kColumnTiles>;
  if constexpr (!HeadShape::kWindowed) {
    if (job.keys.is_fp8()) {
      return {attention<HeadShape, Maths, true, kColumnTiles>,
              KeyTiles<HeadShape, Value, true>::kBytes + kHandover, kBlocks};
    }
  }
  return {attention<HeadShape, Maths, false, kColumnTiles>,
          KeyTiles<HeadShape, Value, false>::kBytes + kHandover, kBlocks};
}

template <class HeadShape>
Kernel choose_for_columns(const Attention& job) {
  if (job.queries.is_float) return choose_for_cache<HeadShape, FloatMaths<HeadShape>, 1>(job);
  if (job.columns == 32) return choose_for_cache<HeadShape, TensorMaths<HeadShape, 4>, 4>(job);
  if (job.columns == 16) return choose_for_cache<HeadShape, TensorMaths<HeadShape, 2>, 2>(job);
  return choose_for_cache<HeadShape, TensorMaths<HeadShape, 1>, 1>(job);
}

Kernel choose_kernel(const Attention& job) {
  if (job.has_window()) {
    return choose_for_columns<HeadShape<kMostLatentRank, kMostLatentRank, true, true>>(job);
  }
  if (job.is_latent())
    return choose_for_columns<HeadShape<kMostLatentDim, kMostLatentRank, true>>(job);
  if (job.keys.dim <= kUsualGroupedDim) {
    return choose_for_columns<HeadShape<kUsualGroupedDim, kUsualGroupedDim, false>>(job);
  }
  return choose_for_columns<HeadShape<kMostGroupedDim, kMostGroupedDim, false>>(job);
}

}  // namespace

int resident_attention_blocks(const Card& card, const Attention& job) {
  constexpr int kReservedBytes = 1024;  // by the system, for each block
  const Kernel kernel = choose_kernel(job);
  const int fitting = (card.shared_bytes + kReservedBytes) / (kernel.shared_bytes + kReservedBytes);
  return card.multiprocessors * std::min(fitting, kernel.most_blocks);
}

void attend(Stream& stream, const Attention& job) {
  const Kernel kernel = choose_kernel(job);
  stream.launch(kernel.function,
                {blocks(job.head_blocks(), job.row_blocks(), job.most_splits), kAttentionThreads,
                 kernel.shared_bytes},
                job);
}

}  // namespace tacit::cuda
