#pragma once

#include "backend/cuda/kernels/fours.cuh"
#include "backend/cuda/kernels/row_program.h"
#include "backend/cuda/kernels/team.cuh"
#include "checkpoint/model_config.h"

// The row instructions of a residual that has several streams.
namespace tacit::cuda {

inline constexpr int kMostStreams = HyperConnectionsConfig::kMaxStreams;

// The same four values of each stream, and zeros for those that there are not.
using StreamFours = std::array<float4, kMostStreams>;

__device__ __forceinline__ StreamFours load_streams(const RowInstruction& op, const float* streams,
                                                    int index) {
  StreamFours fours{};
#pragma unroll
  for (int i = 0; i < kMostStreams; ++i) {
    if (i < op.mixes.streams) fours[i] = load_four(streams + i * op.width, op.width, index);
  }
  return fours;
}

// Adds the streams to `sum`, each times weight_of(stream).
template <class WeightOf>
__device__ __forceinline__ float4 add_streams(float4 sum, const StreamFours& fours, int count,
                                              const WeightOf& weight_of) {
#pragma unroll
  for (int i = 0; i < kMostStreams; ++i) {
    if (i < count) sum = fma_fours(fours[i], all_four(weight_of(i)), sum);
  }
  return sum;
}

// Lane 4 * from + to holds the weight from one stream to another, as a logit and then as it is
// used.
__device__ __forceinline__ float balance_mixes(const StreamMixes& mixes, float logit,
                                               bool present) {
  static_assert(kMostStreams == 4, "a quad of lanes is a row");
  const float peak = max_lanes<4>(present ? logit : -INFINITY);
  const float raised = present ? expf(logit - peak) : 0;
  const auto divided = [&](float weight, float total) { return present ? weight / total : 0; };
  float weight = divided(raised, sum_lanes<4>(raised)) + (present ? mixes.epsilon : 0);
  for (int round = 0; round < mixes.rounds; ++round) {
    if (round > 0) weight = divided(weight, sum_lanes<4>(weight) + mixes.epsilon);
    weight = divided(weight, sum_lanes<16, 4>(weight) + mixes.epsilon);
  }
  return weight;
}

// Finishes a row's mixes, and returns in lane i the weight for reading stream i. The first warp
// alone goes through Sinkhorn's rounds, while the others start on the sum.
__device__ __forceinline__ float finish_mixes(const RowInstruction& op, Team team,
                                              const float* streams, float* mixes) {
  const int count = op.mixes.streams;
  const bool only_reads = op.mixes.width == count;
  const bool has_gate = lane_index() < (only_reads ? count : 2 * count);
  const bool has_pair = !only_reads && quad_index() < count && place_in_quad() < count;
  const int gate = has_gate ? lane_index() : 0;
  const int pair = has_pair ? (2 + quad_index()) * count + place_in_quad() : 0;
  const float raw_gate = mixes[gate];
  const float raw_pair = mixes[pair];

  float4 squares{};
  team.for_each<1>(
      fours_in(op.width), [&](int i) { return load_streams(op, streams, i); },
      [&](int /*i*/, const StreamFours& fours) {
#pragma unroll
        for (const float4 four : fours) squares = fma_fours(four, four, squares);
      });
  const float norm = inverse_root(team.sum(sum_four(squares)), count * op.width, op.constant);

  const float opened = sigmoid(raw_gate * norm * op.vector[gate / count] + op.bias[gate]);
  const float weight = gate < count ? opened + op.mixes.epsilon : 2 * opened;
  if (warp_index() == 0) {
    if (has_gate) mixes[gate] = weight;
    if (only_reads) return weight;
    const float balanced =
        balance_mixes(op.mixes, raw_pair * norm * op.vector[2] + op.bias[pair], has_pair);
    if (has_pair) mixes[pair] = balanced;
  }
  return weight;
}

__device__ __forceinline__ void merge_streams(const RowInstruction& op, const float* streams,
                                              float* out, int64_t row) {
  const Team team = Team::for_width(op.width);
  const float own = op.mixes.data != nullptr
                        ? finish_mixes(op, team, streams, op.mixes.data + row * op.mixes.stride)
                        : 1 / static_cast<float>(op.mixes.streams);
  std::array<float, kMostStreams> weights;
#pragma unroll
  for (int i = 0; i < kMostStreams; ++i) weights[i] = __shfl_sync(kWholeWarp, own, i);
  team.for_each<1>(
      fours_in(op.width), [&](int i) { return load_streams(op, streams, i); },
      [&](int i, const StreamFours& fours) {
        store_four(out, op.width, i, add_streams({}, fours, op.mixes.streams, [&](int from) {
                     return weights[from];
                   }));
      });
}

__device__ __forceinline__ void spread_streams(const RowInstruction& op, float* update,
                                               float* streams, int64_t row) {
  const int count = op.mixes.streams;
  const bool mixed = op.mixes.data != nullptr;
  const float* mixes = op.mixes.data + row * op.mixes.stride;
  for (int i = thread_index(); i < fours_in(op.width); i += thread_count()) {
    const float4 added = load_four(update, op.width, i);
    const StreamFours old = mixed ? load_streams(op, streams, i) : StreamFours{};
#pragma unroll 1
    for (int to = 0; to < count; ++to) {
      float4 result = added;
      if (mixed && op.mixes.width == count) {
        result = fma_fours(added, all_four(2 * sigmoid(mixes[to])),
                           load_four(streams + to * op.width, op.width, i));
      } else if (mixed) {
        result = add_streams(fma_fours(added, all_four(mixes[count + to]), {}), old, count,
                             [&](int from) { return mixes[(2 + from) * count + to]; });
      }
      store_four(streams + to * op.width, op.width, i, result);
    }
    store_four(update, op.width, i, float4{});
  }
}

}  // namespace tacit::cuda
