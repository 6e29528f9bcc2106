// Scores every run of positions for the indexer.

#include "backend/cuda/kernels/cache.cuh"
#include "backend/cuda/kernels/forms.cuh"
#include "backend/cuda/kernels/indexer.h"

namespace tacit::cuda {
namespace {

constexpr int kScoreWarps = 4;
constexpr int kScoreThreads = kScoreWarps * kLanes;
constexpr int kChunks = kMostIndexerDim / kChunkColumns;
constexpr int kKeyGroups = kLanes / 8;       // a warp scores kLanes keys at a time
constexpr int kQueryRuns = 4 * kChunks + 4;  // padded, so that two heads lie on different banks

constexpr int padded_heads(int heads) {
  return (heads + 7) / 8 * 8;
}

// Of key 8i + g, lane 4g + t holds run t of every chunk.
using KeyRuns = std::array<std::array<uint4, kChunks>, kKeyGroups>;

// The slot of the key of a run that a row sees, for Indexing::key_at().
__device__ __forceinline__ int key_slot(const Indexing& job, int row, const VisibleSlots& slots,
                                        int run) {
  const int end = (run + 1) * job.pool();
  if (job.step_keys.data != nullptr) {
    if (const int back = slots.rows_back_if_moved(end - 1); back >= 0) return row - back - job.rows;
  }
  return slots[end - job.span];
}

template <bool kFp8>
__device__ __forceinline__ KeyRuns load_keys(const Indexing& job, int own_slot) {
  const CacheRows& cache = job.keys;
  KeyRuns keys{};
#pragma unroll
  for (int group = 0; group < kKeyGroups; ++group) {
    const int slot = __shfl_sync(kWholeWarp, own_slot, 8 * group + quad_index());
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int run = 4 * chunk + place_in_quad();
      if (run * kRunValues >= cache.dim) continue;
      if constexpr (kFp8) {
        const uint2 codes = reinterpret_cast<const uint2*>(cache.row(0, slot))[run];
        keys[group][chunk] = widen_fp8_run(codes.x, codes.y, cache.scale(0, slot));
      } else {
        keys[group][chunk] = reinterpret_cast<const uint4*>(job.key_at(slot))[run];
      }
    }
  }
  return keys;
}

// Tiles of 16 keys by 8 queries.
using KeyDots = std::array<float4, kKeyGroups / 2>;

__device__ __forceinline__ KeyDots multiply_keys(const KeyRuns& keys, const uint4* queries) {
  KeyDots dots{};
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    const uint4 query = queries[quad_index() * kQueryRuns + 4 * chunk + place_in_quad()];
#pragma unroll
    for (int tile = 0; tile < kKeyGroups / 2; ++tile) {
      multiply_chunk(dots[tile], keys[2 * tile][chunk], keys[2 * tile + 1][chunk], query);
    }
  }
  return dots;
}

// Gives lane 4g + t the score of key 8t + g.
__device__ __forceinline__ float score_keys(const KeyRuns& keys, const uint4* queries,
                                            const float* head_weights, int heads) {
  std::array<float, kKeyGroups> scores{};
  for (int head = 0; head < heads; head += 8) {
    const KeyDots dots = multiply_keys(keys, queries + head * kQueryRuns);
    const float2 weights = reinterpret_cast<const float2*>(head_weights + head)[place_in_quad()];
#pragma unroll
    for (int i = 0; i < 2 * kKeyGroups; ++i) {
      const float dot = fmaxf(value_of(dots[i / 4], i % 4), 0);
      scores[i / 2] = fmaf(i % 2 == 0 ? weights.x : weights.y, dot, scores[i / 2]);
    }
  }
  float own = 0;
#pragma unroll
  for (int group = 0; group < kKeyGroups; ++group) {
    const float score = sum_lanes<4>(scores[group]);
    if (group == place_in_quad()) own = score;
  }
  return own;
}

// Starts copying `count` queries to shared memory. query_of(i) is one, or null for zeros.
template <class QueryOf>
__device__ __forceinline__ void start_queries(const Indexing& job, int count, uint4* to,
                                              const QueryOf& query_of) {
  for (int i = thread_index(); i < count * 4 * kChunks; i += kScoreThreads) {
    const int query = i / (4 * kChunks);
    const int run = i % (4 * kChunks);
    const auto* from = static_cast<const uint4*>(query_of(query));
    const bool present = from != nullptr && run * kRunValues < job.keys.dim;
    start_copy(to + query * kQueryRuns + run, present ? from + run : job.queries.data, present);
  }
}

__device__ __forceinline__ const void* query_at(const Indexing& job, int64_t row, int64_t head) {
  return job.queries.from_row(row).from_value(head * job.queries.head_stride).data;
}

// blockIdx.y picks the rows, and the blocks along x take turns at the runs of positions.
template <bool kFp8>
__global__ void __launch_bounds__(kScoreThreads, 3) score(const __grid_constant__ Indexing job) {
  allow_next_kernel();
  const int first_row = static_cast<int>(blockIdx.y) * job.rows_per_block;
  const int rows = std::min(job.rows_per_block, job.rows - first_row);
  const StepRow& last = job.step[first_row + rows - 1];
  const int length = job.runs_of(last);
  const VisibleSlots slots(last);
  const int block_first = static_cast<int>(blockIdx.x) * kScoreThreads;
  const int stride = static_cast<int>(gridDim.x) * kScoreThreads;
  const auto own_slot = [&](int first) {
    return key_slot(job, first_row + rows - 1, slots, std::min(first + lane_index(), length - 1));
  };
  const bool idle = block_first >= length;
  if (idle && block_first > 0) return;
  int slot = idle ? 0 : own_slot(block_first + warp_index() * kLanes);
  wait_for_earlier_kernels();
  if (idle) return;

  const int heads = padded_heads(job.heads);
  uint4* queries = shared_as<uint4>();
  auto* head_weights = reinterpret_cast<float*>(queries + rows * heads * kQueryRuns);
  for (int row = 0; row < rows; ++row) {
    start_queries(job, heads, queries + row * heads * kQueryRuns, [&](int head) {
      return head < job.heads ? query_at(job, first_row + row, head) : nullptr;
    });
    for (int head = thread_index(); head < heads; head += kScoreThreads) {
      head_weights[row * heads + head] =
          head < job.heads ? job.head_weights[(first_row + row) * job.head_weights_stride + head]
                           : 0;
    }
  }
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();

  for (int first = block_first + warp_index() * kLanes; first < length; first += stride) {
    const KeyRuns keys = load_keys<kFp8>(job, slot);
    slot = own_slot(first + stride);
    const int index = first + 8 * place_in_quad() + quad_index();
    for (int row = 0; row < rows; ++row) {
      const float value =
          score_keys(keys, queries + row * heads * kQueryRuns, head_weights + row * heads, heads);
      if (index < length) job.scores_of(first_row + row)[index] = value;
    }
  }
}

// Lane 4g + t has the best so far for columns 2t and 2t + 1 of each tile, among the keys 8i + g.
using BestDots = std::array<float2, kBestKeyColumns / 8>;

__device__ __forceinline__ void raise_best(BestDots& best, const KeyRuns& keys,
                                           const uint4* queries, int columns) {
#pragma unroll
  for (int tile = 0; tile < kBestKeyColumns / 8; ++tile) {
    if (8 * tile >= columns) continue;
    const KeyDots dots = multiply_keys(keys, queries + 8 * tile * kQueryRuns);
#pragma unroll
    for (const float4 dot : dots) {
      best[tile] = {fmaxf(best[tile].x, fmaxf(dot.x, dot.z)),
                    fmaxf(best[tile].y, fmaxf(dot.y, dot.w))};
    }
  }
}

// blockIdx.y picks the rows, whose heads are the tiles' columns. Warps take turns at whole runs.
template <bool kFp8>
__global__ void __launch_bounds__(kScoreThreads, 3)
    score_best(const __grid_constant__ Indexing job) {
  begin_kernel();
  const int first_row = static_cast<int>(blockIdx.y) * job.rows_per_block;
  const int rows = std::min(job.rows_per_block, job.rows - first_row);
  const StepRow& last = job.step[first_row + rows - 1];
  const int length = job.runs_of(last);
  const int block_first = static_cast<int>(blockIdx.x) * kScoreWarps;
  if (block_first >= length) return;

  const int columns = rows * job.heads;
  uint4* queries = shared_as<uint4>();
  start_queries(job, padded_heads(columns), queries, [&](int column) {
    return column < columns ? query_at(job, first_row + column / job.heads, column % job.heads)
                            : nullptr;
  });
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();

  const VisibleSlots slots(last);
  for (int run = block_first + warp_index(); run < length;
       run += static_cast<int>(gridDim.x) * kScoreWarps) {
    // Lanes past the run's end take its last key again.
    const auto own_slot = [&](int first) {
      return slots[run * job.pool() + std::min(first + lane_index(), job.pool() - 1)];
    };
    BestDots best;
#pragma unroll
    for (float2& each : best) each = {-INFINITY, -INFINITY};
    for (int first = 0, slot = own_slot(0); first < job.pool(); first += kLanes) {
      const KeyRuns keys = load_keys<kFp8>(job, slot);
      slot = own_slot(first + kLanes);
      raise_best(best, keys, queries, columns);
    }
#pragma unroll
    for (int tile = 0; tile < kBestKeyColumns / 8; ++tile) {
      if (8 * tile >= columns) continue;
      const float even = max_lanes<kLanes, 4>(best[tile].x);
      const float odd = max_lanes<kLanes, 4>(best[tile].y);
      const int column = 8 * tile + 2 * place_in_quad() + quad_index();
      if (quad_index() < 2 && column < columns)
        job.scores_of(first_row, column)[run] = quad_index() == 0 ? even : odd;
    }
  }
}

// Either score in float32, with a thread for each run of one row.
__global__ void __launch_bounds__(kScoreThreads)
    score_floats(const __grid_constant__ Indexing job) {
  begin_kernel();
  const auto row = static_cast<int>(blockIdx.y);
  const int length = job.runs_of(job.step[row]);
  const VisibleSlots slots(job.step[row]);
  const auto dot_at = [&](int head, int slot) {
    const auto* query = static_cast<const float*>(query_at(job, row, head));
    const CacheRows& keys = slot < 0 ? job.step_keys : job.keys;
    if (slot < 0) slot += job.rows;
    float dot = 0;
    for (int i = 0; i < job.keys.dim; ++i) dot = fmaf(query[i], cached_value(keys, slot, i), dot);
    return dot;
  };
  for (int run = static_cast<int>(blockIdx.x) * kScoreThreads + thread_index(); run < length;
       run += static_cast<int>(gridDim.x) * kScoreThreads) {
    if (job.by_best_key()) {
      for (int head = 0; head < job.heads; ++head) {
        float best = -INFINITY;
        for (int i = 0; i < job.pool(); ++i)
          best = fmaxf(best, dot_at(head, slots[run * job.pool() + i]));
        job.scores_of(row, head)[run] = best;
      }
      continue;
    }
    float total = 0;
    for (int head = 0; head < job.heads; ++head) {
      total = fmaf(job.head_weights[row * job.head_weights_stride + head],
                   fmaxf(dot_at(head, key_slot(job, row, slots, run)), 0), total);
    }
    job.scores_of(row)[run] = total;
  }
}

// Of shared memory, for each of a block's rows.
constexpr int weighted_row_bytes(int heads) {
  return padded_heads(heads) * (kQueryRuns * 16 + 4);
}

}  // namespace

int most_rows_per_block(const Indexing& job) {
  constexpr int kSharedBytes = 44 << 10;
  if (job.queries.is_float) return 1;
  return job.by_best_key() ? kBestKeyColumns / job.heads
                           : std::max(kSharedBytes / weighted_row_bytes(job.heads), 1);
}

void choose_slots(Stream& stream, const Indexing& job) {
  const int row_blocks = (job.rows + job.rows_per_block - 1) / job.rows_per_block;
  const int wanted = std::max(3 * stream.card().multiprocessors / row_blocks, 4);
  const auto grid = [&](int runs_at_once) {
    return blocks(std::min(wanted, (job.longest + runs_at_once - 1) / runs_at_once), row_blocks);
  };
  if (job.queries.is_float) {
    stream.launch(score_floats, {grid(kScoreThreads), kScoreThreads}, job);
  } else if (job.by_best_key()) {
    stream.launch(job.keys.is_fp8() ? score_best<true> : score_best<false>,
                  {grid(kScoreWarps), kScoreThreads, kBestKeyColumns * kQueryRuns * 16}, job);
  } else {
    stream.launch(
        job.keys.is_fp8() ? score<true> : score<false>,
        {grid(kScoreThreads), kScoreThreads, job.rows_per_block * weighted_row_bytes(job.heads)},
        job);
  }
  keep_best_slots(stream, job);
}

}  // namespace tacit::cuda
