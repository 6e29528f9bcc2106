#pragma once

#include <limits>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/routing.h"

// How a block of any size chooses one row's experts.
namespace tacit::cuda {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A row's working values, in shared memory.
struct Candidates {
  float* scores;   // [count]
  float* biased;   // [count], at first the biases alone
  float* ratings;  // [groups]
};

__device__ __forceinline__ void score_experts(const Route& job, const float* logits,
                                              Candidates own) {
  const int count = static_cast<int>(job.config.count);
  const bool softmax = job.config.gating == ExpertsConfig::Gating::kSoftmax;
  float peak = -kInfinity;
  float total = 0;
  if (softmax) {
    for (int i = lane_index(); i < count; i += kLanes) peak = fmaxf(peak, logits[i]);
    peak = max_lanes(peak);
    for (int i = lane_index(); i < count; i += kLanes) total += expf(logits[i] - peak);
    total = sum_lanes(total);
  }
  for (int i = thread_index(); i < count; i += thread_count()) {
    if (job.config.gating == ExpertsConfig::Gating::kSqrtSoftplus) {
      own.scores[i] = sqrtf(softplus(logits[i]));
    } else {
      own.scores[i] = softmax ? expf(logits[i] - peak) / total : sigmoid(logits[i]);
    }
    own.biased[i] += own.scores[i];
  }
  __syncthreads();
}

// How many of the values rank above the one at `index`, of every `step`-th from `first` on.
__device__ __forceinline__ int place_among(const float* values, int count, int index, int first = 0,
                                           int step = 1) {
  const uint32_t rank = rank_of(values[index]);
  int place = 0;
#pragma unroll 8
  for (int other = first; other < count; other += step) {
    const uint32_t other_rank = rank_of(values[other]);
    place += other_rank > rank || (other_rank == rank && other < index) ? 1 : 0;
  }
  return place;
}

// A group is rated by its two best.
__device__ __forceinline__ void keep_best_groups(const ExpertsConfig& config, Candidates own) {
  const int groups = static_cast<int>(config.groups);
  const int size = static_cast<int>(config.count) / groups;
  for (int group = thread_index(); group < groups; group += thread_count()) {
    float best = -kInfinity;
    float second = -kInfinity;
    for (int i = group * size; i < (group + 1) * size; ++i) {
      second = fmaxf(second, fminf(best, own.biased[i]));
      best = fmaxf(best, own.biased[i]);
    }
    own.ratings[group] = size > 1 ? best + second : best;
  }
  __syncthreads();
  for (int i = thread_index(); i < groups * size; i += thread_count()) {
    if (place_among(own.ratings, groups, i / size) >= config.groups_used)
      own.biased[i] = -kInfinity;
  }
  __syncthreads();
}

// At least `used` experts reach the bar, and seldom many more. For each of those, a warp counts the
// experts that rank above it.
__device__ __forceinline__ void choose_best(const float* values, int count, int used, int* chosen) {
  uint32_t best = 0;  // of every 32nd expert from this lane's on
#pragma unroll 8
  for (int expert = lane_index(); expert < count; expert += kLanes) {
    best = std::max(best, rank_of(values[expert]));
  }
  uint32_t bar = 0;
  for (int place = 0; place < used && used <= kLanes; ++place) {
    bar = __reduce_max_sync(kWholeWarp, best);
    if (best == bar) best = 0;
  }

  for (int first = warp_index() * kLanes; first < count; first += thread_count()) {
    const int own = first + lane_index();
    uint32_t left = __ballot_sync(kWholeWarp, own < count && rank_of(values[own]) >= bar);
    for (; left != 0; left &= left - 1) {
      const int expert = first + __ffs(static_cast<int>(left)) - 1;
      const int place =
          __reduce_add_sync(kWholeWarp, place_among(values, count, expert, lane_index(), kLanes));
      if (place < used && lane_index() == 0) chosen[place] = expert;
    }
  }
}

// By the row's token, or else by rank.
__device__ __forceinline__ void choose_experts(const Route& job, int row, Candidates own,
                                               int* chosen) {
  const int count = static_cast<int>(job.config.count);
  const int used = static_cast<int>(job.out.used);
  if (job.by_token != nullptr) {
    const int32_t* listed = job.by_token + job.step[row].token_given(job.drawn) * job.out.used;
    for (int place = thread_index(); place < used; place += thread_count())
      chosen[place] = listed[place];
    return;
  }
  if (job.config.groups_used < job.config.groups) keep_best_groups(job.config, own);
  choose_best(own.biased, count, used, chosen);
}

constexpr int route_shared_bytes(const Route& job) {
  return 4 * static_cast<int>(2 * job.config.count + job.config.groups + job.out.used);
}

// The routing of a row, in route_shared_bytes() of shared memory.
class RowRouting {
 public:
  // The whole block waits for earlier kernels, and then chooses.
  __device__ __forceinline__ RowRouting(const Route& job, int row, float* memory)
      : job_(job),
        row_(row),
        own_{memory, memory + job.config.count, memory + 2 * job.config.count},
        chosen_(reinterpret_cast<int*>(own_.ratings + job.config.groups)),
        is_padding_(job.step != nullptr && job.step[row].position < 0) {
    for (int i = thread_index(); i < static_cast<int>(job.config.count); i += thread_count()) {
      own_.biased[i] = job.bias != nullptr ? job.bias[i] : 0;
    }
    wait_for_earlier_kernels();
    score_experts(job, job.logits.data + row * job.logits.stride, own_);
    choose_experts(job, row, own_, chosen_);
    __syncthreads();
  }

  // The matrix that serves one of the row's choices on this rank.
  __device__ __forceinline__ int32_t matrix_of(int choice) const {
    return is_void(choice) ? Routing::kNoExpert : job_.out.places.matrix_at(place_of(choice));
  }

  // Writes the choices and counts them, which only one block of the row may do.
  __device__ __forceinline__ void record() const {
    const int used = static_cast<int>(job_.out.used);
    for (int choice = thread_index(); choice < used; choice += thread_count()) {
      float total = 0;
      float score = 0;
      for (int i = 0; i < used; ++i) {
        total += own_.scores[chosen_[i]];
        if (chosen_[i] == chosen_[choice]) score += own_.scores[chosen_[i]];
      }
      const float divisor = job_.config.normalise ? total + 1e-20F : 1;
      job_.out.experts[row_ * used + choice] = matrix_of(choice);
      job_.out.weights[row_ * used + choice] = score / divisor * job_.config.scale;
      uint32_t* counts = job_.out.places.counts;
      if (counts != nullptr && !is_void(choice)) atomicAdd(counts + place_of(choice), 1U);
    }
  }

 private:
  // A table may name an expert twice for a token. Its first choice then takes all of its weight,
  // since the products count on at most one choice of an expert in each row.
  __device__ __forceinline__ bool is_void(int choice) const {
    bool repeats = false;
    for (int i = 0; job_.by_token != nullptr && i < choice; ++i) {
      repeats = repeats || chosen_[i] == chosen_[choice];
    }
    return is_padding_ || repeats;
  }

  __device__ __forceinline__ int32_t place_of(int choice) const {
    const ExpertPlaces& places = job_.out.places;
    return places.choose(chosen_[choice], places.table != nullptr ? job_.step[row_].slot : 0);
  }

  const Route& job_;
  int row_;
  Candidates own_;
  int* chosen_;
  bool is_padding_;
};

}  // namespace tacit::cuda
