// Choosing each row's experts, grouping the rows by expert, and summing the experts' results.

#include "backend/cuda/kernels/fours.cuh"
#include "backend/cuda/kernels/route_row.cuh"
#include "backend/exact_sum.h"

namespace tacit::cuda {
namespace {

constexpr int kRouteThreads = 256;

// A block for each row.
__global__ void __launch_bounds__(kRouteThreads) route(const __grid_constant__ Route job) {
  allow_next_kernel();
  RowRouting(job, static_cast<int>(blockIdx.x), shared_as<float>()).record();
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
  stream.launch(route,
                {blocks(job.logits.count), whole_warps(job.config.count, kRouteThreads),
                 route_shared_bytes(job)},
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
