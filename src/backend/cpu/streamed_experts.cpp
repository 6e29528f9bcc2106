#include "backend/cpu/streamed_experts.h"

#include <algorithm>

namespace tacit::cpu {
namespace {

using Part = ExpertCache::Part;
using ExpertList = std::span<const int32_t>;

// A batch keeps its buffers until it ends, so it leaves half of them for the disk to go on with.
constexpr int64_t kMostBatchMatrices = kExpertReadBuffers / 2;

// The first of `experts`, and those after it that need no waiting.
ExpertList next_batch(const ExpertCache& cache, ExpertList experts, Part part) {
  size_t size = 0;
  for (int64_t matrices = 0; size < experts.size() && matrices < kMostBatchMatrices; ++size) {
    if (size > 0 && !cache.is_at_hand(experts[size], part)) break;
    if (!cache.is_resident(experts[size], part)) matrices += part == Part::kDown ? 1 : 2;
  }
  return experts.first(size);
}

}  // namespace

void run_streamed_experts(ThreadTeam& team, ExpertCache& cache, FeedForward& experts, Rows sum,
                          std::span<double> exact) {
  const auto run_batch = [&](ExpertList& list, ExpertList batch, Part part) {
    for (const int32_t expert : batch) cache.fetch(expert, part);
    experts.select(batch);
    part == Part::kDown ? experts.finish(sum, exact) : run_in_one_loop(team, experts);
    for (const int32_t expert : batch) cache.release(expert, part);
    list = list.subspan(batch.size());
  };

  std::vector<int32_t> used;
  for (int32_t expert = 0; expert < std::ssize(experts.uses()); ++expert) {
    if (experts.uses()[expert] > 0) used.push_back(expert);
  }
  std::vector<int32_t> hits_first = used;
  const auto absent = std::ranges::stable_partition(
      hits_first, [&](int32_t expert) { return cache.is_resident(expert, Part::kGateAndUp); });
  ExpertList hits(hits_first.begin(), absent.begin());
  ExpertList misses(absent);

  while (!hits.empty() || !misses.empty()) {
    if (!misses.empty() && (hits.empty() || cache.is_at_hand(misses[0], Part::kGateAndUp))) {
      run_batch(misses, next_batch(cache, misses, Part::kGateAndUp), Part::kGateAndUp);
    } else {
      run_batch(hits, misses.empty() ? hits : hits.first(1), Part::kGateAndUp);
    }
  }
  for (ExpertList left = used; !left.empty();) {
    run_batch(left, next_batch(cache, left, Part::kDown), Part::kDown);
  }
}

}  // namespace tacit::cpu
