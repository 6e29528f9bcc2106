#pragma once

#include "backend/cuda/kernels/attention_output.cuh"
#include "backend/cuda/kernels/fours.cuh"

// How a row's keys are split among blocks, and how the splits are merged by their log-sum-exp.
namespace tacit::cuda {

__device__ __forceinline__ int keys_of(const Attention& job, int row) {
  const int position = job.step[row].position;
  return job.keys_for(position, static_cast<int>(job.selection.seen(position)));
}

constexpr int tiles_for(int keys) {
  return (keys + kAttentionTileKeys - 1) / kAttentionTileKeys;
}

// Of a row with so many keys. The whole warp must call it.
__device__ __forceinline__ int count_splits(const Attention& job, int keys) {
  int splits = std::min(job.most_splits, (keys + job.least_split_keys - 1) / job.least_split_keys);
  if (job.shared_splits > 0) {
    int all_tiles = 0;
    for (int row = lane_index(); row < job.rows; row += kLanes) {
      all_tiles += tiles_for(keys_of(job, row));
    }
    all_tiles = std::max(__reduce_add_sync(kWholeWarp, all_tiles), 1);
    splits = std::min(splits, tiles_for(keys) * job.shared_splits / all_tiles);
  }
  return std::max(splits, 1);
}

// Of some splits: their best score, and their weights' and values' sums relative to it.
struct Merged {
  float4 sums{};
  float peak = kNoScore;
  float total = 0;
};

// A block has kTeams teams, which take turns at the splits. This merges one four of a team's,
// kBatch at a time so that their loads overlap.
template <int kTeams, int kTeamThreads, int kBatch>
__device__ __forceinline__ Merged merge_own(const float2* totals, const float* sums, int dim,
                                            int splits, float scale) {
  Merged merged;
  for (int first = thread_index() / kTeamThreads; first < splits; first += kBatch * kTeams) {
    std::array<float2, kBatch> own;
    std::array<float4, kBatch> parts;
    float peak = merged.peak;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int split = std::min(first + i * kTeams, splits - 1);
      own[i] = totals[split];
      parts[i] = *reinterpret_cast<const float4*>(sums + split * dim);
      peak = fmaxf(peak, own[i].x);
    }
    const float factor = exp2f((merged.peak - peak) * scale);
    merged = {scale_four(merged.sums, factor), peak, merged.total * factor};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = first + i * kTeams < splits ? exp2f((own[i].x - peak) * scale) : 0;
      merged.sums = fma_fours(all_four(weight), parts[i], merged.sums);
      merged.total = fmaf(weight, own[i].y, merged.total);
    }
  }
  return merged;
}

}  // namespace tacit::cuda
