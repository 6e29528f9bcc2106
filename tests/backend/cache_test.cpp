// Moving slots.

#include <algorithm>
#include <utility>

#include "backend/harness.h"

namespace tacit::test {
namespace {

TEST_P(OpTest, CopyingAndImportingSlotsCarryEveryStream) {
  for (const CacheType type : {CacheType::kAuto, CacheType::kFp8}) {
    BackendOptions chosen = options(1);
    chosen.cache_type = type;
    Bench bench(chosen);
    const Sequences sequences({{0, 96}});
    const CacheStream* streams[] = {bench->declare_cache_stream(3, 6),
                                    bench->declare_cache_stream(1, 40)};
    bench->load(sequences.pool_slots(), {});
    for (const CacheStream* stream : streams)
      bench.fill_cache(*stream, sequences, Values::kGaussian);
    const auto exported = [&](int64_t first) {
      std::vector<std::byte> bytes(5 * bench->cache_bytes_per_slot());
      bench->export_slots(first, bytes);
      return bytes;
    };
    const auto slot = [&](int32_t position) { return sequences.whole().slot_of(0, position); };

    const std::vector<std::byte> original = exported(slot(2));
    const std::vector<std::byte> neighbours = exported(slot(21));
    ASSERT_NE(exported(slot(16)), original);
    bench->copy_slots(slot(2), slot(16), 5);
    bench->import_slots(slot(40), original);
    EXPECT_EQ(exported(slot(16)), original);
    EXPECT_EQ(exported(slot(40)), original);
    EXPECT_EQ(exported(slot(21)), neighbours);
  }
}

TEST_P(CpuOpTest, OverlappingCopiesOfSlotsCrossSlabs) {
  constexpr int64_t kSlots = 1600;
  constexpr int64_t kCopied = 1100;
  for (const auto& [from, to] : {std::pair(30, 470), {470, 30}}) {
    Bench bench(options(1));
    bench->declare_cache_stream(3, 2);
    bench->load(kSlots, {});
    const int64_t slot_bytes = bench->cache_bytes_per_slot();
    std::vector<std::byte> before(kSlots * slot_bytes);
    for (size_t i = 0; i < before.size(); ++i) before[i] = static_cast<std::byte>(i % 251);
    bench->import_slots(0, before);
    bench->copy_slots(from, to, kCopied);

    std::vector<std::byte> expected = before;
    std::copy_n(&before[from * slot_bytes], kCopied * slot_bytes, &expected[to * slot_bytes]);
    std::vector<std::byte> after(before.size());
    bench->export_slots(0, after);
    EXPECT_TRUE(after == expected) << from;
  }
}

}  // namespace
}  // namespace tacit::test
