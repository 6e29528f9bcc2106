// Real ranks on MPI. A process can start them only once, so each test does that in a child.

#include "ranks/world.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "checkpoint/checkpoint.h"
#include "engine/drawing_backend.h"
#include "engine/engine.h"
#include "engine/model_executor.h"
#include "engine/recorder.h"
#include "ranks/follower.h"
#include "ranks/mirrored_engine.h"
#include "support/files.h"

namespace tacit::ranks {
namespace {

using ::testing::ExitedWithCode;

// Exits with status 0 if `body` has met its expectations on every rank on which it returns.
[[noreturn]] void on_ranks(int size, void (*body)(World&), bool all_return = true) {
  World& world = World::start({.size = size,
                               .timeout = std::chrono::seconds(600),
                               .take_card = [](int /*local_rank*/) { return std::string(); },
                               .stopping = [] { return false; }});
  body(world);
  if (::testing::Test::HasFailure()) world.abort("an expectation has failed");
  if (all_return) world.exchange({});
  if (!world.leads()) wait_for_exit();
  world.leave();
  std::_Exit(EXIT_SUCCESS);
}

// Of such different sizes that the order of a sum shows.
template <class T>
std::vector<T> terms_of(int rank, size_t count) {
  std::minstd_rand random(rank + 1);
  std::vector<T> values(count);
  for (T& value : values) value = std::ldexp(static_cast<T>(random()) / 3, -(random() % 40));
  return values;
}

template <class T>
void check_sum(RankGroup& group, size_t count) {
  std::vector<T> expected = terms_of<T>(0, count);
  for (int rank = 1; rank < group.size(); ++rank) {
    std::ranges::transform(expected, terms_of<T>(rank, count), expected.begin(), std::plus());
  }
  std::vector<T> values = terms_of<T>(group.rank(), count);
  group.all_reduce(values);
  EXPECT_TRUE(values == expected) << count << " values";

  if constexpr (std::is_same_v<T, float>) {
    const size_t each = count / group.size();
    values = terms_of<T>(group.rank(), each * group.size());
    group.reduce_scatter(values);
    const auto own = [&](std::span<const T> all) { return all.subspan(group.rank() * each, each); };
    EXPECT_TRUE(std::ranges::equal(own(values), own(expected))) << count << " values";
  }
}

void check_collectives(World& world) {
  RankGroup& group = *world.group();
  // In one round, in two, and in two runs of which the last has fewer values than there are ranks.
  for (const size_t count : {0, 1, 6144, 70'001, (1 << 19) + 1, 600'000})
    check_sum<float>(group, count);
  for (const size_t count : {5, 40'001}) check_sum<double>(group, count);

  constexpr size_t kPiece = 40'000;
  std::vector<float> pieces(group.size() * kPiece);
  std::ranges::copy(terms_of<float>(group.rank(), kPiece), &pieces[group.rank() * kPiece]);
  group.all_gather(std::as_writable_bytes(std::span(pieces)));
  for (int rank = 0; rank < group.size(); ++rank) {
    EXPECT_TRUE(std::ranges::equal(std::span(pieces).subspan(rank * kPiece, kPiece),
                                   terms_of<float>(rank, kPiece)));
  }

  std::vector<float> values = terms_of<float>(group.rank(), kPiece);
  group.broadcast(std::as_writable_bytes(std::span(values)));
  EXPECT_TRUE(values == terms_of<float>(0, kPiece));
}

TEST(WorldDeathTest, SumsGoInTheOrderOfTheRanksAtEveryLength) {
  EXPECT_EXIT(on_ranks(2, check_collectives), ExitedWithCode(0), "");
  EXPECT_EXIT(on_ranks(4, check_collectives), ExitedWithCode(0), "");
}

TEST(WorldDeathTest, AFollowersErrorEndsRankZeroInTheMiddleOfACollective) {
  const auto body = [](World& world) {
    if (world.rank() == 2) world.abort("out of memory");
    check_sum<float>(*world.group(), 10);
  };
  EXPECT_EXIT(on_ranks(3, body), ExitedWithCode(1), "rank 2 .pid [0-9]+.: out of memory");
}

// As on GPUs, where a step is enqueued before its tokens have been drawn.
void check_overlapped_steps(World& world) {
  const Checkpoint checkpoint = Checkpoint::open(test::data_path("models/glm5-tiny/split"));
  const int64_t vocabulary = checkpoint.config().vocabulary;
  constexpr int64_t kPages = 32;
  const auto replies = [&](const Mirror& mirror, const Parallelism& parallelism) {
    auto runner = std::make_unique<ModelRunner>(
        checkpoint, std::make_unique<test::DrawingBackend>(parallelism), StepLimits{32, 8});
    if (!world.leads()) follow(world, *runner, nullptr);
    mirror.load(kPages, [&] { runner->load(kPages); });
    auto own = std::make_unique<ModelExecutor>(std::move(runner), vocabulary);
    Engine engine(mirror_executor(mirror, std::move(own), vocabulary, {}),
                  {{kPages, 8, 32, 8}, 64, vocabulary});
    const std::vector<GenerationRequest> requests{
        {.prompt = {1, 7, 9}, .sampling = {.temperature = 0}, .max_tokens = 20},
        {.prompt = {2, 7}, .sampling = {.presence_penalty = 1, .seed = 2}, .max_tokens = 5},
        {.prompt = {3}, .sampling = {.top_k = 4, .seed = 3}, .max_tokens = 16}};
    std::vector<std::vector<TokenId>> all;
    for (const auto& recorder : test::record(engine, requests)) {
      all.push_back(recorder->wait().reply);
    }
    EXPECT_GT(engine.metrics().overlapped_steps, 10);
    return all;
  };
  const auto shared = replies(Mirror(&world), {.group = world.group()});
  EXPECT_EQ(shared, replies(Mirror(), {}));
}

TEST(WorldDeathTest, EveryRankDrawsTheTokensThatTheNextStepNames) {
  EXPECT_EXIT(on_ranks(2, check_overlapped_steps, /*all_return=*/false), ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tacit::ranks
