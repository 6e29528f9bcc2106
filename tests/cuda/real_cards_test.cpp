// Several ranks on real cards, with the real NCCL and CUDA IPC. Where there are too few cards, the
// ranks take turns on them. A process that has used CUDA cannot fork such ranks, so each test needs
// one of its own.

#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "backend/harness.h"
#include "checkpoint/checkpoint.h"
#include "cuda/rank_processes.h"
#include "cuda/summer.h"
#include "models/goldens.h"
#include "models/split_steps.h"
#include "support/files.h"

namespace tacit::test {
namespace {

class RealCards : public ::testing::TestWithParam<PeerCase> {
 protected:
  void SetUp() override {
    const std::vector<int> statuses =
        run_rank_processes(1, Experts::kSplit, [](const Parallelism& /*alone*/) {
          if (why_untestable()) _exit(EXIT_FAILURE);
        });
    if (statuses.front() != 0) GTEST_SKIP() << "no NVIDIA GPU is visible";
  }

  static void on_cards(const std::function<void(const Parallelism&)>& body) {
    const auto on_card = [&](const Parallelism& parallelism) {
      const int cards = std::max(cuda::device_count(), 1);
      if (cards < parallelism.ranks()) cuda::let_ranks_share_cards(parallelism.rank());
      cuda::use_device(parallelism.rank() % cards);
      body(parallelism);
    };
    EXPECT_THAT(run_rank_processes(GetParam().ranks, Experts::kWhole, on_card), ::testing::Each(0));
  }
};

TEST_P(RealCards, APeerSumGivesEveryRankTheStatedBits) {
  on_cards([](const Parallelism& parallelism) {
    Summer summer(parallelism, GetParam().kind, 5, 6144);
    for (int64_t round = 0; round < 40; ++round) {
      const std::vector<float> sums = summer.sum(round, 1 + round * 3 % 5);
      EXPECT_TRUE(sums ==
                  expected_sums(GetParam().ranks, GetParam().group_size, round, sums.size()));
    }
  });
}

TEST_P(RealCards, GiveTheGoldensThroughNcclAndThePeerSum) {
  const auto model = data_path("models/glm5-tiny/split");
  const Checkpoint checkpoint = Checkpoint::open(model);
  const Case golden = read_cases(model)[2];
  on_cards([&](const Parallelism& parallelism) {
    for (const AllReduceKind kind : {AllReduceKind::kNccl, GetParam().kind}) {
      BackendOptions options{.threads = 1, .parallelism = parallelism};
      options.parallelism.all_reduce = kind;
      const std::vector<double> errors = sorted_errors(
          {golden}, run_in_chunks(checkpoint, cuda::create_backend(options), {golden.tokens}, 15));
      EXPECT_LT(errors[errors.size() / 2], 0.3) << name_of(kind);
    }
  });
}

TEST_P(RealCards, GiveTheGoldensWhenTheyShareOutTheRows) {
  const auto model = data_path("models/glm5-tiny/split");
  const Checkpoint checkpoint = Checkpoint::open(model);
  const Case golden = read_cases(model)[2];
  on_cards([&](const Parallelism& parallelism) {
    const BackendOptions options{.threads = 1, .parallelism = splitting_rows(parallelism)};
    const std::vector<double> errors =
        sorted_errors({golden}, run_in_chunks(checkpoint, cuda::create_backend(options),
                                              {golden.tokens}, 37, Launching::kOpByOp));
    EXPECT_LT(errors[errors.size() / 2], 0.3);
  });
}

INSTANTIATE_TEST_SUITE_P(Cuda, RealCards, ::testing::ValuesIn(kPeerCases));

}  // namespace
}  // namespace tacit::test
