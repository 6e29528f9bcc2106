// Sums between emulated cards, and what happens when their links are faulty.

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "backend/cuda/create.h"
#include "backend/device_lost.h"
#include "cuda/emulated_nccl.h"
#include "cuda/emulator/emulator.h"
#include "cuda/summer.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

void forget_activity() {
  emulator::take_activity();
  take_nccl_calls();
}

class PeerSums : public ::testing::TestWithParam<PeerCase> {};

// The batches vary, so the rows' turns do. A different rank is late each time.
TEST_P(PeerSums, GiveEveryRankTheStatedBitsWhoeverIsLate) {
  const PeerCase& tested = GetParam();
  on_emulated_cards(tested.ranks, Experts::kSplit, [&](const Parallelism& parallelism) {
    Summer summer(parallelism, tested.kind, 5);
    for (int64_t round = 0; round < 12; ++round) {
      if (round % tested.ranks == parallelism.rank()) std::this_thread::sleep_for(10ms);
      const std::vector<float> sums = summer.sum(round, 1 + round * 3 % 5, forget_activity);
      EXPECT_EQ(sums, expected_sums(tested.ranks, tested.group_size, round, sums.size()));
      EXPECT_EQ(emulator::take_activity().kernels.size(), 1) << "with the norm";
      EXPECT_THAT(take_nccl_calls(), IsEmpty());
    }
  });
}

TEST_P(PeerSums, GiveUpOnADeadRank) {
  const PeerCase& tested = GetParam();
  on_emulated_cards(tested.ranks, Experts::kSplit, [&](Parallelism parallelism) {
    parallelism.collective_timeout = 1500ms;
    Summer summer(parallelism, tested.kind, 2);
    if (parallelism.rank() == 1) _exit(0);
    EXPECT_THAT([&] { summer.sum(0, 2); },
                ::testing::ThrowsMessage<DeviceLost>(HasSubstr("did not come")));
  });
}

INSTANTIATE_TEST_SUITE_P(Cards, PeerSums, ::testing::ValuesIn(kPeerCases));

TEST(Links, APeerSumOfGlm5sWidthSendsWhatItsKindSays) {
  constexpr int64_t kWidth = 6144;
  for (const auto& [kind, group_size, eighths] :
       {std::tuple(AllReduceKind::kOneShot, 1, 56), std::tuple(AllReduceKind::kTwoShot, 8, 14),
        std::tuple(AllReduceKind::kBySocket, 4, 14)}) {
    on_emulated_cards(8, Experts::kSplit, [&](const Parallelism& parallelism) {
      Summer summer(parallelism, kind, 1, kWidth);
      EXPECT_TRUE(summer.sum(0, 1, forget_activity) == expected_sums(8, group_size, 0, kWidth));
      EXPECT_EQ(emulator::take_activity().kernels.at(0).peer_bytes, 2 * kWidth * eighths / 8);
    });
  }
}

TEST(Links, TheRaceChecksBothKernelsThatSumOverPeers) {
  on_emulated_cards(2, Experts::kSplit, [&](const Parallelism& parallelism) {
    forget_activity();
    const Summer summer(parallelism, AllReduceKind::kOneShot, 1, /*width=*/512);
    const std::vector<emulator::KernelRun> kernels = emulator::take_activity().kernels;
    for (const char* name : {"RowProgram", "ResidualNorm"}) {
      EXPECT_THAT(kernels, Contains(AllOf(Field(&emulator::KernelRun::name, HasSubstr(name)),
                                          Field(&emulator::KernelRun::peer_bytes, 2 * 512))));
    }
  });
}

TEST(Links, SendsKeepToThePlannedChannelsUnlessTheUserChooses) {
  constexpr const char* kVariable = "NCCL_MAX_P2P_NCHANNELS";
  on_emulated_cards(2, Experts::kSplit, [&](const Parallelism& parallelism) {
    unsetenv(kVariable);
    const Summer planned(parallelism, AllReduceKind::kNccl, 1);
    EXPECT_STREQ(std::getenv(kVariable), "4");
    setenv(kVariable, "16", 1);
    const Summer chosen(parallelism, AllReduceKind::kNccl, 1);
    EXPECT_STREQ(std::getenv(kVariable), "16");
  });
}

TEST(Links, APromptsPartsCrossInBf16AndItsResidualNotAtAll) {
  on_emulated_cards(2, Experts::kSplit, [](const Parallelism& parallelism) {
    Summer summer(parallelism, AllReduceKind::kNccl, 20, 75);
    EXPECT_EQ(summer.sum(0, 20, forget_activity), expected_sums(2, 1, 0, 20 * 75));
    EXPECT_THAT(take_nccl_calls(), ::testing::ElementsAre(Field(&NcclCall::bytes, 20 * 75 * 2)));
  });
}

// Returns whether its sums go through NCCL.
bool sums_by_nccl(const Parallelism& parallelism) {
  Summer summer(parallelism, AllReduceKind::kAuto, 1);
  const float expected = Summer::base(0) + Summer::part(0, 0, 0) + Summer::part(1, 0, 0);
  EXPECT_NEAR(summer.sum(0, 1, forget_activity)[0], expected, 8);
  return !take_nccl_calls().empty();
}

// NCCL is made slower than any load on the machine could make the others.
TEST(Links, TheRaceIsWonByTheFasterButOnlyIfItIsRightAndAllowed) {
  on_emulated_cards(2, Experts::kSplit, [](Parallelism parallelism) {
    emulated_nccl().fault = [gathered = 0](const NcclCall& call) mutable {
      gathered += call.reduces ? 0 : 1;
      if (gathered >= 2 && call.in_graph) std::this_thread::sleep_for(100ms);
      return NcclFault::kNone;
    };
    EXPECT_FALSE(sums_by_nccl(parallelism));
    emulated_nccl().fault = nullptr;

    parallelism.collective_timeout = 500ms;
    for (const auto access : {emulator::PeerAccess::kRefused, emulator::PeerAccess::kLosesWrites}) {
      if (parallelism.rank() == 1) emulator::set_peer_access(access);
      EXPECT_TRUE(sums_by_nccl(parallelism));
      EXPECT_THAT([&] { Summer(parallelism, AllReduceKind::kTwoShot, 1); },
                  fails_with("--all-reduce two-shot"));
    }

    emulator::set_peer_access(emulator::PeerAccess::kWorks);
    if (parallelism.rank() == 0) setenv("NCCL_P2P_DISABLE", "1", 1);
    emulator::take_activity();
    const Summer summer(parallelism, AllReduceKind::kAuto, 1);
    EXPECT_THAT(emulator::take_activity().kernels,
                Each(Field(&emulator::KernelRun::peer_bytes, 0)));
  });
}

TEST(Links, AreCheckedAtThreeSizesPlainlyAndInAGraph) {
  constexpr size_t kLargest = 1 << 20;
  on_emulated_cards(2, Experts::kSplit, [&](const Parallelism& parallelism) {
    unsetenv("NCCL_PROTO");
    EXPECT_THAT(cuda::try_links(parallelism, kLargest).seconds, Each(::testing::Gt(0)));
    const std::vector<NcclCall> calls = take_nccl_calls();
    for (const size_t bytes : {size_t{24} << 10, size_t{400} << 10, kLargest}) {
      const char* protocol = bytes < 256 << 10 ? "LL" : "";
      for (const bool reduces : {false, true}) {
        EXPECT_THAT(calls, Contains(::testing::FieldsAre(reduces, bytes, protocol, false)));
        EXPECT_THAT(calls, Contains(::testing::FieldsAre(reduces, bytes, protocol, true)));
      }
    }
  });
}

TEST(Links, OneWrongBitOnOneRankStopsTheStartOnAll) {
  on_emulated_cards(3, Experts::kSplit, [](const Parallelism& parallelism) {
    emulated_nccl().fault = [&](const NcclCall& call) {
      const bool wrong = parallelism.rank() == 2 && call.in_graph && call.bytes > 100'000;
      return wrong ? NcclFault::kWrong : NcclFault::kNone;
    };
    EXPECT_THAT([&] { Summer(parallelism, AllReduceKind::kNccl, 400); },
                fails_with("wrong in a CUDA graph", "NCCL_P2P_DISABLE=1", "iommu=off"));
  });
}

// What the ranks say as they end, of a fault that begins at start-up or later.
std::string last_words(NcclFault fault, bool at_start) {
  ::testing::internal::CaptureStderr();
  const std::vector<int> statuses =
      statuses_on_emulated_cards(2, Experts::kSplit, [&](Parallelism parallelism) {
        bool faulty = at_start;
        emulated_nccl().fault = [&](const NcclCall& /*call*/) {
          return faulty ? fault : NcclFault::kNone;
        };
        if (fault == NcclFault::kHangs) parallelism.collective_timeout = 500ms;
        Summer summer(parallelism, AllReduceKind::kNccl, 1);
        faulty = true;
        summer.sum(0, 1);
      });
  const std::string words = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(statuses, Each(EXIT_FAILURE)) << words;
  return words;
}

TEST(Links, ACollectiveThatHangsOrFailsEndsTheProcess) {
  EXPECT_THAT(last_words(NcclFault::kHangs, true),
              AllOf(HasSubstr("have hung"), HasSubstr("iommu=off")));
  EXPECT_THAT(last_words(NcclFault::kHangs, false), HasSubstr("have hung"));
  EXPECT_THAT(last_words(NcclFault::kFailsLate, false), HasSubstr("remote process exited"));
}

TEST(Links, AnOldOrUnsafeNcclIsRefused) {
  on_emulated_cards(1, Experts::kSplit, [](const Parallelism& /*parallelism*/) {
    emulator::use_card(emulator::kSm120);
    EXPECT_EQ(cuda::require_nccl(), "NCCL 2.28.9");
    emulated_nccl().version = 22501;
    EXPECT_THAT(cuda::require_nccl, fails_with("NCCL 2.25.1 is too old for sm_120", "2.26"));
    emulator::use_card(emulator::kSm90);
    EXPECT_EQ(cuda::require_nccl(), "NCCL 2.25.1");
    emulated_nccl().version = 2804;
    EXPECT_THAT(cuda::require_nccl, fails_with("NCCL 2.8.4 is too old"));
    emulated_nccl().version = 22809;
    setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 1);
    EXPECT_THAT(cuda::require_nccl, fails_with("NCCL_GRAPH_MIXING_SUPPORT=0"));
  });
}

}  // namespace
}  // namespace tacit::test
