// Sampling, with a block for each row and no sort.

#include <limits>

#include "backend/cuda/kernels/draw.h"
#include "backend/cuda/kernels/select.cuh"
#include "base/random_bits.h"

namespace tacit::cuda {
namespace {

constexpr int kThreads = 1024;

struct DrawMemory {
  SelectMemory select;
  std::array<float, kLanes> sums;
  std::array<uint32_t, kLanes> maxima;
};

__device__ __forceinline__ uint32_t max_block(uint32_t value, DrawMemory& memory) {
  return __reduce_max_sync(
      kWholeWarp, gather_warps(__reduce_max_sync(kWholeWarp, value), 0U, memory.maxima.data()));
}

// The best token, or kNotFinite.
__device__ __forceinline__ int best_token(const float* logits, int count, DrawMemory& memory) {
  float best = std::numeric_limits<float>::lowest();
  int token = thread_index();
  float poison = 0;
  for_each_score(logits, count, [&](float logit, int index) {
    poison = fmaf(logit, 0, poison);
    token = logit > best ? index : token;
    best = fmaxf(best, logit);
  });
  if (__syncthreads_or(poison != 0 ? 1 : 0) != 0) return TokenDrawer::kNotFinite;
  const uint32_t rank = max_block(rank_of(best), memory);
  return static_cast<int>(~max_block(rank_of(best) == rank ? ~token : 0, memory));
}

// Picks a thread in proportion to its weight: the last whose share starts at or before the point.
__device__ __forceinline__ int pick_thread(float weight, RunningSum<float> sum, uint64_t bits,
                                           DrawMemory& memory) {
  const float point = static_cast<float>(bits >> 40) * 0x1p-24F * sum.total;
  return static_cast<int>(
      max_block(weight > 0 && sum.before <= point ? thread_index() : 0, memory));
}

// A draw lies in the nucleus if the weights that rank above it sum to less than top_p of the total.
// If it does not, the whole nucleus is among those, so drawing again from them is exact.
__device__ __forceinline__ int draw_token(const float* logits, int count, const Draw& draw,
                                          DrawMemory& memory) {
  int token = best_token(logits, count, memory);
  if (token == TokenDrawer::kNotFinite || draw.temperature == 0) return token;
  const float peak = logits[token];
  const float sharpness = kLog2E / draw.temperature;
  uint64_t lowest_key = 0;
  if (draw.top_k > 0 && draw.top_k < count) {
    lowest_key = find_threshold(ScoreKeys{logits, count}, draw.top_k, memory.select);
  }
  const auto weight_of = [&](float logit, int index) {
    const float weight = exp2f((logit - peak) * sharpness);
    return key_of(logit, index) >= lowest_key && weight >= draw.min_p ? weight : 0;
  };

  float nucleus = 0;
  for (uint64_t attempt = 0;; ++attempt) {
    float mass = 0;
    for_each_score(logits, count, [&](float logit, int index) { mass += weight_of(logit, index); });
    const RunningSum<float> masses = running_sum_block(mass, memory.sums.data());
    if (attempt == 0) {
      nucleus = draw.top_p * masses.total;
    } else if (masses.total < nucleus || masses.total == 0) {
      return token;
    }

    // First the thread that summed the token, and then which of its tokens.
    const int owner = pick_thread(mass, masses, mix_bits(draw.key + 2 * attempt), memory);
    const int candidate = owner + thread_index() * kThreads;
    const float weight = candidate < count ? weight_of(logits[candidate], candidate) : 0;
    token = owner + kThreads * pick_thread(weight, running_sum_block(weight, memory.sums.data()),
                                           mix_bits(draw.key + 2 * attempt + 1), memory);
    if (draw.top_p >= 1) return token;
    lowest_key = key_of(logits[token], token) + 1;
  }
}

__global__ void __launch_bounds__(kThreads) draw_rows(const __grid_constant__ Drawing job) {
  allow_next_kernel();
  const Draw draw = job.draws[blockIdx.x];
  wait_for_earlier_kernels();
  const int token = draw_token(job.logits.data + blockIdx.x * job.logits.stride,
                               static_cast<int>(job.logits.width), draw, *shared_as<DrawMemory>());
  if (thread_index() == 0) job.host_tokens[blockIdx.x] = job.tokens[blockIdx.x] = token;
}

// Along x come the rows, and along y the parts, of which the last may be empty.
__global__ void __launch_bounds__(kThreads) nominate(const __grid_constant__ Nomination job) {
  begin_kernel();
  const auto width = static_cast<int>(job.logits.width);
  const int each = (width + job.parts - 1) / job.parts;
  const int first = static_cast<int>(blockIdx.y) * each;
  const float* logits = job.logits.data + blockIdx.x * job.logits.stride + first;
  const int best = best_token(logits, std::min(each, width - first), *shared_as<DrawMemory>());
  if (thread_index() > 0) return;
  float logit = -std::numeric_limits<float>::infinity();
  if (first < width) {
    logit =
        best == TokenDrawer::kNotFinite ? std::numeric_limits<float>::quiet_NaN() : logits[best];
  }
  job.candidates[blockIdx.y * gridDim.x + blockIdx.x] = {
      logit, static_cast<float>(job.first_token + first + best)};
}

// A thread for each row.
__global__ void __launch_bounds__(kLanes) elect(const __grid_constant__ Election job) {
  begin_kernel();
  const int row = static_cast<int>(blockIdx.x) * kLanes + thread_index();
  if (row >= job.rows) return;
  Candidate best = job.candidates[row];
#pragma unroll 8
  for (int part = 1; part < job.parts; ++part) {
    const Candidate other = job.candidates[part * job.rows + row];
    if (other.logit > best.logit || std::isnan(other.logit)) best = other;
  }
  job.tokens[row] =
      std::isnan(best.logit) ? TokenDrawer::kNotFinite : static_cast<TokenId>(best.token);
}

}  // namespace

void draw_tokens(Stream& stream, const Drawing& drawing) {
  stream.launch(draw_rows, {blocks(drawing.logits.count), kThreads, sizeof(DrawMemory)}, drawing);
}

void nominate_tokens(Stream& stream, const Nomination& job) {
  stream.launch(nominate, {blocks(job.logits.count, job.parts), kThreads, sizeof(DrawMemory)}, job);
}

void elect_tokens(Stream& stream, const Election& job) {
  stream.launch(elect, {blocks((job.rows + kLanes - 1) / kLanes), kLanes}, job);
}

}  // namespace tacit::cuda
