// How weights and work are spread over a machine larger than the one running the test.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include "backend/cpu/products.h"
#include "backend/cpu/weight_store.h"

namespace tacit::cpu {
namespace {

Tensor stack_of(const Shape& shape, std::span<const std::byte> data = {}) {
  return {"stack", WeightType::kF32, shape, data};
}

TEST(Placement, EachNodeKeepsAnEqualShareOfEveryExpertInItsOwnArena) {
  ThreadTeam team(4, Topology::synthetic("node:2 core:2 pu:1"));
  const std::vector<float> weights(size_t{3} * 128 * 8, 1);
  PackedMatrix matrix(stack_of({3, 128, 8}, std::as_bytes(std::span(weights))), MatrixUse::kExperts,
                      team.nodes());
  WeightStore store;
  store.add(matrix);
  store.load(team, std::array{Residence{.in_ram = {0, 3}}}, {});

  Buffer unused;
  for (int node = 0; node < 2; ++node) {
    const std::span<const std::byte> arena = store.arena(node);
    EXPECT_EQ(arena.size(), weights.size() * sizeof(float) / 2);
    const Range strips = matrix.strips_on(node);
    for (int64_t expert = 0; expert < 3; ++expert) {
      for (int64_t number = strips.begin; number < strips.end; ++number) {
        const std::byte* strip = matrix.strip(expert, node, number, unused);
        EXPECT_TRUE(strip >= arena.data() && strip < arena.data() + arena.size());
      }
    }
  }
}

TEST(Placement, RowsAreReadAlikeFromRamAndFromTheFile) {
  ThreadTeam team(2, Topology::synthetic("node:2 core:1 pu:1"));
  std::vector<float> weights(size_t{4} * 70 * 8);
  std::iota(weights.begin(), weights.end(), 0.0F);
  PackedMatrix matrix(stack_of({4, 70, 8}, std::as_bytes(std::span(weights))), MatrixUse::kExperts,
                      team.nodes());
  WeightStore store;
  store.add(matrix);
  store.load(team, std::array{Residence{.in_ram = {1, 3}}}, {});
  EXPECT_EQ(store.bytes(), 2 * packed_bytes(WeightType::kF32, 70, 8));

  std::vector<float> read(size_t{270} * 8);
  matrix.read_rows(5, 270, std::as_writable_bytes(std::span(read)).data());
  EXPECT_TRUE(std::ranges::equal(read, std::span(weights).subspan(size_t{5} * 8, read.size())));
}

// The narrowest loop of a GLM-5 decode step is the one over attn_q_a and attn_kv_a_mqa.
TEST(Placement, ADecodeStepOfGlm5HasWorkForEveryCoreOnEveryNode) {
  ThreadTeam team(64, Topology::synthetic("node:4 core:16 pu:2"));
  struct Job {
    const PackedMatrix* matrix;
  };
  const PackedMatrix query(stack_of({2048, 6144}), MatrixUse::kProduct, team.nodes());
  const PackedMatrix latent(stack_of({576, 6144}), MatrixUse::kProduct, team.nodes());
  StripJobs<Job> jobs(team.nodes());
  jobs.add({&query});
  jobs.add({&latent});

  // No thread may finish a strip until every thread of the team is working on one of its own node.
  std::vector<std::atomic<bool>> working(team.size());
  std::atomic<int> strips = 0;
  const auto work = [&](const Job& job, int node, int64_t number, int thread) {
    const Range own = job.matrix->strips_on(node);
    EXPECT_TRUE(number >= own.begin && number < own.end);
    if (!working[thread].exchange(true)) {
      EXPECT_EQ(node, team.node_of(thread));
    }
    while (!std::ranges::all_of(working, [](const auto& flag) { return flag.load(); })) {
      std::this_thread::yield();
    }
    ++strips;
  };
  team.for_node_ranges([&](int node) { return jobs.units(node); },
                       [&](int node, Range units, int thread) {
                         jobs.for_each(node, units, [&](const Job& job, int64_t number) {
                           work(job, node, number, thread);
                         });
                       });
  EXPECT_EQ(strips, (2048 + 576) / kStripRows);
}

}  // namespace
}  // namespace tacit::cpu
