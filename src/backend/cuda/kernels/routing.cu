// Choosing each row's experts, grouping the rows by expert, and summing the experts' results.

#include <limits>

#include "backend/cuda/kernels/fours.cuh"
#include "backend/cuda/kernels/routing.h"
#include "backend/exact_sum.h"

namespace tacit::cuda {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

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

// Counts a choice of this block's row, and returns the matrix that serves it on this rank.
__device__ __forceinline__ int32_t send_to_expert(const Route& job, int32_t expert) {
  const ExpertPlaces& places = job.out.places;
  const int32_t place =
      places.choose(expert, places.table != nullptr ? job.step[blockIdx.x].slot : 0);
  if (places.counts != nullptr) atomicAdd(places.counts + place, 1U);
  return places.matrix_at(place);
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
__device__ __forceinline__ void choose_experts(const Route& job, Candidates own, int* chosen) {
  const int count = static_cast<int>(job.config.count);
  const int used = static_cast<int>(job.out.used);
  if (job.by_token != nullptr) {
    const int32_t* listed =
        job.by_token + job.step[blockIdx.x].token_given(job.drawn) * job.out.used;
    for (int place = thread_index(); place < used; place += thread_count())
      chosen[place] = listed[place];
    return;
  }
  if (job.config.groups_used < job.config.groups) keep_best_groups(job.config, own);
  choose_best(own.biased, count, used, chosen);
}

constexpr int kRouteThreads = 256;

// A block for each row. A table may name an expert twice for a token. Its first place then takes
// all of its weight, since the products count on at most one choice of an expert in each row.
__global__ void __launch_bounds__(kRouteThreads) route(const __grid_constant__ Route job) {
  allow_next_kernel();
  const int count = static_cast<int>(job.config.count);
  const int used = static_cast<int>(job.out.used);
  const bool padding = job.step != nullptr && job.step[blockIdx.x].position < 0;
  float* memory = shared_as<float>();
  const Candidates own{memory, memory + count, memory + 2 * count};
  auto* chosen = reinterpret_cast<int*>(own.ratings + job.config.groups);
  for (int i = thread_index(); i < count; i += thread_count()) {
    own.biased[i] = job.bias != nullptr ? job.bias[i] : 0;
  }
  wait_for_earlier_kernels();

  score_experts(job, job.logits.data + blockIdx.x * job.logits.stride, own);
  choose_experts(job, own, chosen);
  __syncthreads();

  for (int place = thread_index(); place < used; place += thread_count()) {
    float total = 0;
    float score = 0;
    bool repeats = false;
    for (int i = 0; i < used; ++i) {
      total += own.scores[chosen[i]];
      if (chosen[i] != chosen[place]) continue;
      score += own.scores[chosen[i]];
      repeats = repeats || i < place;
    }
    const float divisor = job.config.normalise ? total + 1e-20F : 1;
    job.out.experts[blockIdx.x * used + place] =
        padding || repeats ? Routing::kNoExpert : send_to_expert(job, chosen[place]);
    job.out.weights[blockIdx.x * used + place] = score / divisor * job.config.scale;
  }
}

// One block. The order of an expert's choices varies from run to run, which no result depends on.
__global__ void __launch_bounds__(1024) group(const __grid_constant__ Grouping job) {
  begin_kernel();
  int* exchange = shared_as<int>();
  int* places = exchange + kLanes;  // an expert's count, and then its next place among the choices
  const auto for_each_choice = [&](const auto& body) {
    for (int choice = thread_index(); choice < job.choice_count; choice += thread_count()) {
      const int matrix = job.experts[choice] - job.first_expert;
      if (matrix >= 0 && matrix < job.expert_count) body(choice, matrix);
    }
  };
  for (int i = thread_index(); i < job.expert_count; i += thread_count()) places[i] = 0;
  __syncthreads();
  for_each_choice([&](int /*choice*/, int matrix) { atomicAdd(&places[matrix], 1); });
  __syncthreads();

  int choices_before = 0;
  int groups_before = 0;
  for (int first = 0; first < job.expert_count; first += thread_count()) {
    const int matrix = first + thread_index();
    const int count = matrix < job.expert_count ? places[matrix] : 0;
    const auto choices = running_sum_block(count, exchange);
    const auto groups = running_sum_block((count + job.group_rows - 1) / job.group_rows, exchange);
    const int place = choices_before + choices.before;
    if (matrix < job.expert_count) places[matrix] = place;
    for (int done = 0, index = groups_before + groups.before; done < count;
         done += job.group_rows) {
      job.groups[index++] = {matrix, place + done, std::min(job.group_rows, count - done)};
    }
    choices_before += choices.total;
    groups_before += groups.total;
  }
  for (int i = groups_before + thread_index(); i < job.most_groups(); i += thread_count()) {
    job.groups[i] = {};
  }
  __syncthreads();
  for_each_choice(
      [&](int choice, int matrix) { job.choices[atomicAdd(&places[matrix], 1)] = choice; });
}

constexpr int kJoinThreads = 128;

// Along x come the rows, and along y their columns.
__global__ void __launch_bounds__(kJoinThreads) join(const __grid_constant__ Join job) {
  constexpr int kTogether = 8;
  begin_kernel();
  const int64_t row = blockIdx.x;
  const int index = static_cast<int>(blockIdx.y) * kJoinThreads + thread_index();
  const auto width = static_cast<int>(job.sum.width);
  float* out = job.sum.data + row * job.sum.stride;
  float4 sum = load_four(out, width, index);
  const auto add = [&](float weight, float4 values) {
    sum = {fmaf(weight, values.x, sum.x), fmaf(weight, values.y, sum.y),
           fmaf(weight, values.z, sum.z), fmaf(weight, values.w, sum.w)};
  };
  if (job.others != nullptr) add(1, load_four(job.others + row * width, width, index));

  const int64_t end = (row + 1) * job.routing.used;
  for (int64_t first = row * job.routing.used; first < end; first += kTogether) {
    std::array<int, kTogether> experts;
    std::array<float, kTogether> weights;
    std::array<float4, kTogether> results;
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int64_t choice = std::min(first + i, end - 1);
      experts[i] = job.routing.experts[choice];
      weights[i] = job.routing.weights[choice];
      results[i] = load_four(job.results.data + choice * job.results.stride, width, index);
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (first + i < end && experts[i] >= 0 && experts[i] < job.expert_end)
        add(weights[i], results[i]);
    }
  }
  store_four(out, width, index, sum);
}

__global__ void __launch_bounds__(kJoinThreads)
    join_exactly(const __grid_constant__ ExactJoin job) {
  begin_kernel();
  const int64_t row = blockIdx.x;
  const int64_t column = int64_t{blockIdx.y} * kJoinThreads + thread_index();
  if (column >= job.results.width) return;
  const int64_t index = row * job.results.width + column;
  double sum = job.others != nullptr ? job.others[index] : 0;
  for (int64_t choice = row * job.routing.used; choice < (row + 1) * job.routing.used; ++choice) {
    const int32_t expert = job.routing.experts[choice];
    if (expert < 0 || expert >= job.expert_end) continue;
    sum += exact_term(job.routing.weights[choice] *
                      job.results.data[choice * job.results.stride + column]);
  }
  job.terms[index] = sum;
}

int whole_warps(int64_t threads, int most) {
  return static_cast<int>(std::min<int64_t>((threads + kLanes - 1) / kLanes * kLanes, most));
}

}  // namespace

void route_rows(Stream& stream, const Route& job) {
  const int64_t words = 2 * job.config.count + job.config.groups + job.out.used;
  stream.launch(route,
                {blocks(job.logits.count), whole_warps(job.config.count, kRouteThreads),
                 static_cast<int>(4 * words)},
                job);
}

void group_choices(Stream& stream, const Grouping& job) {
  stream.launch(group,
                {blocks(1), whole_warps(std::max(job.expert_count, job.choice_count / 4), 1024),
                 4 * (kLanes + job.expert_count)},
                job);
}

void join_choices(Stream& stream, const Join& job) {
  const int fours = fours_in(static_cast<int>(job.sum.width));
  stream.launch(
      join, {blocks(job.sum.count, (fours + kJoinThreads - 1) / kJoinThreads), kJoinThreads}, job);
}

void join_choices_exactly(Stream& stream, const ExactJoin& job) {
  const int64_t across = (job.results.width + kJoinThreads - 1) / kJoinThreads;
  stream.launch(join_exactly, {blocks(job.results.count / job.routing.used, across), kJoinThreads},
                job);
}

}  // namespace tacit::cuda
