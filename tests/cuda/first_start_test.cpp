// The start of a command on several emulated cards, with real ranks. A process can start those only
// once, so each test does that in a child.

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/doctor/checks.h"
#include "cli/on_ranks.h"
#include "cuda/emulated_nccl.h"
#include "cuda/emulator/emulator.h"
#include "runtime/peer_access.h"
#include "runtime/planned_model.h"
#include "support/errors.h"
#include "support/files.h"

// Open MPI's process manager keeps a few hundred bytes past MPI_Finalize.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() {
  return "leak:libpmix.so\n";
}

namespace tacit::test {
namespace {

using ::testing::AllOf;
using ::testing::ExitedWithCode;
using ::testing::HasSubstr;
using ::testing::Not;

bool is_set_to(const char* variable, std::string_view value) {
  const char* text = std::getenv(variable);
  return text != nullptr && text == value;
}

// As main() would run `tacit bench`.
[[noreturn]] void bench_and_exit(const BenchOptions& options) {
  try {
    on_ranks<BenchOptions, run_bench>(options);
  } catch (const Error& error) {
    log::error("{}", error.what());
    std::exit(EXIT_FAILURE);
  }
  std::exit(EXIT_SUCCESS);
}

[[noreturn]] void bench_on_two_ranks(int cards, const EmulatedNccl& nccl = {},
                                     int64_t decode_tokens = 0) {
  emulator::set_visible_cards(cards);
  wire_emulated_cards();
  emulated_nccl() = nccl;
  BenchOptions options{.engine = {.model = data_path("models/glm5-tiny/split").string(),
                                  .backend = {.threads = 1},
                                  .capacity = {.kv_cache_tokens = 64,
                                               .max_num_seqs = 1,
                                               .max_num_batched_tokens = 4},
                                  .tensor_parallel_size = 2,
                                  .rank_timeout_seconds = 600},
                       .workload = {.prefill_tokens = 1, .decode_tokens = decode_tokens}};
  if (decode_tokens > 0) {
    options.engine.speculative = "mtp";
    options.engine.policy.speculation.nodes = 1;
    dup2(STDERR_FILENO, STDOUT_FILENO);
  }
  bench_and_exit(options);
}

TEST(FirstStart, EnoughCardsWithoutNcclAreRefusedAndNotLeftUnused) {
  EXPECT_EXIT(bench_on_two_ranks(2, {.installed = false}), ExitedWithCode(1),
              AllOf(HasSubstr("need NCCL"), Not(HasSubstr("running on the CPU"))));
}

TEST(FirstStart, SumsThatPeerAccessSpoilsAreDoneWithoutIt) {
  const auto fault = [](const NcclCall& /*call*/) {
    return is_set_to("NCCL_P2P_DISABLE", "1") ? NcclFault::kNone : NcclFault::kWrong;
  };
  EXPECT_EXIT(bench_on_two_ranks(2, {.fault = fault}), ExitedWithCode(0),
              AllOf(HasSubstr("peer access: off"), HasSubstr("iommu=off"),
                    HasSubstr("sums correctly"), Not(HasSubstr("one-shot"))));
}

TEST(FirstStart, TheOtherRanksFollowChainedSteps) {
  EXPECT_EXIT((setenv("TACIT_SHARE_GPU", "1", 1), bench_on_two_ranks(1, {}, 5)), ExitedWithCode(0),
              HasSubstr("steps overlapped"));
}

TEST(FirstStart, OneRankAloneTimesChainedStepsFromAConfig) {
  const TempDir folder;
  std::filesystem::copy(data_path("models/glm45/hf/config.json"), folder.path());
  const auto bench = [&] {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    run_bench({.engine = {.model = (folder.path() / "config.json").string(),
                          .backend = {.threads = 1},
                          .capacity = {.kv_cache_tokens = 64,
                                       .max_num_seqs = 1,
                                       .max_num_batched_tokens = 4},
                          .policy = {.speculation = {.nodes = 3}},
                          .speculative = "mtp"},
               .workload = {.prefill_tokens = 0, .decode_tokens = 9},
               .as_rank = "0/2"});
    std::exit(EXIT_SUCCESS);
  };
  EXPECT_EXIT(bench(), ExitedWithCode(0),
              AllOf(HasSubstr("random weights"), HasSubstr("steps overlapped")));
}

// Rank 1's card lacks `missing_bytes` for the whole attention weights.
[[noreturn]] void prefill_on_two_ranks(int64_t missing_bytes) {
  BenchOptions options{.engine = {.model = data_path("models/glm5-tiny/split").string(),
                                  .backend = {.threads = 1},
                                  .capacity = {.kv_cache_tokens = 2 * kLeastSplitRows,
                                               .max_num_seqs = 1,
                                               .max_num_batched_tokens = kLeastSplitRows},
                                  .tensor_parallel_size = 2,
                                  .rank_timeout_seconds = 600},
                       .workload = {.prefill_tokens = 1, .decode_tokens = 0}};
  options.engine.backend.parallelism.all_reduce = AllReduceKind::kNccl;
  static emulator::Card follower = emulator::kSm120;
  {
    EngineOptions second = options.engine;
    second.backend.parallelism.group = make_detached_rank(1, 2);
    const PlannedModel model = plan_model(Checkpoint::open(second.model), second, Device::kCuda);
    follower.memory_bytes -= model.memory.device_bytes() - model.manifest.working_bytes -
                             model.plan.card.bytes - model.plan.cache_bytes + missing_bytes;
  }
  pthread_atfork(nullptr, nullptr, [] { emulator::use_card(follower); });
  setenv("TACIT_SHARE_GPU", "1", 1);  // which spares the trials of peer access
  wire_emulated_cards();
  bench_and_exit(options);
}

TEST(FirstStart, RanksShareOutRowsOnlyIfAllHaveRoom) {
  EXPECT_EXIT(prefill_on_two_ranks(-1'000'000), ExitedWithCode(0),
              HasSubstr("prefill context parallelism: in steps of 512 tokens"));
  EXPECT_EXIT(prefill_on_two_ranks(1000), ExitedWithCode(0),
              AllOf(HasSubstr("rank 1 has no room for it"), Not(HasSubstr("in steps of 512"))));
}

TEST(FirstStart, RanksShareACardIfTheyAreToldTo) {
  EXPECT_EXIT((setenv("TACIT_SHARE_GPU", "1", 1), bench_on_two_ranks(1)), ExitedWithCode(0),
              AllOf(HasSubstr("back end: emulated"), HasSubstr("one-shot")));
}

TEST(FirstStart, ATrialThatHangsOrCrashesIsGivenUp) {
  emulator::set_visible_cards(2);
  wire_emulated_cards();
  emulated_nccl().fault = [](const NcclCall& /*call*/) {
    if (is_set_to("NCCL_P2P_DISABLE", "1")) _exit(7);
    return is_set_to("NCCL_P2P_LEVEL", "SYS") ? NcclFault::kHangs : NcclFault::kNone;
  };
  const auto attempt = [](PeerAccess access, int ranks = 2) {
    return try_peer_access(access, ranks, {.collective_timeout = std::chrono::seconds(2)}, 1024);
  };
  EXPECT_THAT([&] { attempt(PeerAccess::kEverywhere); }, fails_with("no progress for 2 s"));
  EXPECT_THAT([&] { attempt(PeerAccess::kOff); }, fails_with("exited with status 7"));
  EXPECT_GT(attempt(PeerAccess::kAsConfigured).times.seconds[0], 0);
  EXPECT_FALSE(attempt(PeerAccess::kAsConfigured, 3).has_cards);
  emulated_nccl() = {};
  emulator::set_visible_cards(1);
}

// An access that has no trial here fails.
PeerChoice choose_among(const std::map<PeerAccess, PeerTrial>& trials) {
  return choose_peer_access([&](PeerAccess access) {
    if (!trials.contains(access)) fail("it hung. {}", cuda::kLinkCures);
    return trials.at(access);
  });
}

TEST(FirstStart, TakesTheFastestPeerAccessThatIsSafe) {
  using enum PeerAccess;
  using ::testing::_;
  using ::testing::FieldsAre;
  const PeerTrial slow{.times = {{48, 200, 4000}}};
  const PeerTrial fast{.times = {{26, 210, 2500}}};
  EXPECT_THAT(choose_among({{kAsConfigured, slow}, {kEverywhere, fast}}),
              FieldsAre(kEverywhere, true, _, false));
  EXPECT_THAT(choose_among({{kAsConfigured, fast}, {kEverywhere, slow}}),
              FieldsAre(kAsConfigured, true, _, false));
  EXPECT_THAT(choose_among({{kAsConfigured, slow}}),
              FieldsAre(kAsConfigured, false, HasSubstr("SYS: it hung"), true));
  EXPECT_THAT(choose_among({{kOff, slow}, {kEverywhere, fast}}), FieldsAre(kOff, false, _, true));
  EXPECT_THAT(choose_among({{kAsConfigured, {.set_by_user = true, .times = slow.times}},
                            {kEverywhere, fast}}),
              FieldsAre(kAsConfigured, true, _, false));
  EXPECT_THAT(choose_among({{kAsConfigured, {.behind_iommu = true, .times = slow.times}},
                            {kEverywhere, fast}}),
              FieldsAre(kAsConfigured, false, HasSubstr("IOMMU"), false));
  EXPECT_THAT([] { choose_among({}); },
              fails_with("with peer access (it hung) and without (it hung)", "iommu=off"));
}

TEST(FirstStart, TheDoctorMissesNcclOnlyAsMuchAsAServerWould) {
  emulator::set_visible_cards(2);
  EXPECT_EQ(doctor::check_nccl({}).text, "NCCL 2.28.9");
  emulated_nccl().installed = false;
  EXPECT_EQ(doctor::check_nccl({}).verdict, doctor::Verdict::kWarning);
  EXPECT_EQ(doctor::check_nccl({.tensor_parallel_size = 2}).verdict, doctor::Verdict::kProblem);
  emulated_nccl() = {};
  emulator::set_visible_cards(1);
}

}  // namespace
}  // namespace tacit::test
