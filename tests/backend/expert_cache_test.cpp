// RAM as a cache of the experts in a file.

#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <list>
#include <numeric>
#include <random>

#include "backend/create.h"
#include "backend/granite_routing.h"
#include "backend/recent_experts.h"
#include "base/files.h"
#include "checkpoint/random_weights.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

using Choices = std::vector<int32_t>;

TEST(RecentExperts, HitsMoreOftenThanLeastRecentlyUsedOnRealRouting) {
  for (const int64_t slots : {8, 16, 24}) {
    RecentExperts policy(kGraniteExperts, {0, kGraniteExperts}, slots);
    std::list<int32_t> recent;
    int64_t hits = 0;
    int64_t lru_hits = 0;
    for (const Choices& experts : granite_routing()) {
      for (const int32_t expert : experts) {
        hits += policy.slot_of(expert) != RecentExperts::kNoSlot ? 1 : 0;
        lru_hits += static_cast<int64_t>(recent.remove(expert));
      }
      recent.insert(recent.begin(), experts.begin(), experts.end());
      recent.resize(slots, -1);
      const std::vector uses = count_uses(experts, kGraniteExperts);
      policy.note(uses, 1);
      policy.admit_misses(uses);
    }
    EXPECT_GT(hits, lru_hits) << slots;
  }
}

// One layer of experts in a file, at offsets that no disk block starts at. A matrix takes two
// reads.
class ExpertsInAFile : public ::testing::Test {
 protected:
  static constexpr int64_t kExperts = 16;
  static constexpr int64_t kHidden = 1024;
  static constexpr int64_t kWidth = 1056;
  static constexpr int64_t kUsed = 2;
  static constexpr int64_t kHeaderBytes = 96;
  static constexpr WeightType kType = WeightType::kQ8_0;
  static constexpr int64_t kMatrixBytes = kHidden * kWidth * 34 / 32;

  struct Layer {
    std::unique_ptr<Backend> backend;
    GatedMlp experts;

    ExpertTraffic traffic() const { return backend->expert_traffic().ram.value(); }
  };

  // The rows repeat with a period that divides no matrix, so no two experts are alike.
  ExpertsInAFile() {
    std::mt19937 random(1);
    std::string period(stored_bytes(kType, int64_t{32} * 1009), '\0');
    fill_random_weights(kType, 0.03F, random, std::as_writable_bytes(std::span(period)));
    contents_.resize(kHeaderBytes);
    while (std::ssize(contents_) < kHeaderBytes + 3 * kExperts * kMatrixBytes) contents_ += period;
    contents_.resize(kHeaderBytes + 3 * kExperts * kMatrixBytes);
    file_ = std::make_shared<MappedFile>(folder_.write("experts.gguf", contents_));
  }

  Layer load(int64_t slots) const {
    Layer layer{create_backend({.threads = 2, .residency = {.experts = {{.in_ram = {0, slots}}}}})};
    const auto declare = [&](int64_t stack, int64_t outputs, int64_t inputs) {
      const std::span data = file_->bytes().subspan(kHeaderBytes + stack * kExperts * kMatrixBytes,
                                                    kExperts * kMatrixBytes);
      return layer.backend->declare_matrix(
          {"stack", kType, {kExperts, outputs, inputs}, data, file_}, MatrixUse::kExperts);
    };
    layer.experts = {declare(0, kWidth, kHidden), declare(1, kWidth, kHidden),
                     declare(2, kHidden, kWidth)};
    layer.backend->load(0, {});
    return layer;
  }

  static std::vector<float> step(const Layer& layer, Choices choices, Choices guess = {}) {
    const int64_t rows = std::ssize(choices) / kUsed;
    std::vector<float> in(rows * kHidden);
    for (size_t i = 0; i < in.size(); ++i) in[i] = static_cast<float>(i * 7 % 13) - 6;
    std::vector<float> weights(choices.size(), 0.5F);
    std::vector<float> sum(in.size(), 1);
    if (!guess.empty()) {
      layer.backend->enqueue(op::ExpectExperts{
          std::ssize(guess) / kUsed, layer.experts, {guess.data(), weights.data(), kUsed}});
    }
    const op::StartExperts started{{in.data(), rows, kHidden, kHidden},
                                   layer.experts,
                                   {choices.data(), weights.data(), kUsed}};
    layer.backend->enqueue(started);
    layer.backend->enqueue(op::JoinExperts{started, {sum.data(), rows, kHidden, kHidden}});
    return sum;
  }

  static Choices every_expert() {
    Choices choices(kExperts);
    std::iota(choices.begin(), choices.end(), 0);
    return choices;
  }

  TempDir folder_;
  std::string contents_;
  std::shared_ptr<const MappedFile> file_;
};

TEST_F(ExpertsInAFile, GiveTheSameBitsWhateverIsCachedOrGuessed) {
  const Layer whole = load(kExperts);
  EXPECT_FALSE(whole.backend->expert_traffic().ram);
  std::mt19937 random(2);
  const auto some = [&](int64_t rows) {
    Choices choices = every_expert();
    std::ranges::shuffle(choices, random);
    choices.resize(rows * kUsed);
    return choices;
  };
  for (const int64_t slots : {0, 3, 15}) {
    const Layer cached = load(slots);
    for (const int64_t rows : {1, 8, 1, 3, 2, 1}) {
      const Choices choices = some(rows);
      EXPECT_EQ(step(cached, choices, some(9 - rows)), step(whole, choices)) << slots;
    }
  }
}

TEST_F(ExpertsInAFile, ALongPromptReadsEachOnceAndLeavesWhatDecodingUses) {
  const Layer layer = load(4);
  for (int token = 0; token < 3; ++token) step(layer, {5, 11});
  EXPECT_EQ(layer.traffic().misses, 2);

  Choices prompt;
  for (int repeat = 0; repeat < 3; ++repeat) {
    std::ranges::copy(every_expert(), std::back_inserter(prompt));
  }
  step(layer, prompt, prompt);
  step(layer, {11, 5});
  EXPECT_EQ(layer.traffic().misses, 2 + kExperts - 4);
  EXPECT_EQ(layer.traffic().hits, 4 + 4 + 2);
  EXPECT_EQ(layer.traffic().read_bytes, layer.traffic().misses * 3 * kMatrixBytes);
}

TEST_F(ExpertsInAFile, AFailedReadNamesTheFileAndSpoilsNoLaterStep) {
  const std::vector<float> expected = step(load(kExperts), {1, 15});
  const Layer layer = load(4);
  const int64_t kept = std::ssize(contents_) - kMatrixBytes / 2;
  std::filesystem::resize_file(file_->path(), kept);
  EXPECT_THAT([&] { step(layer, {1, 15}); }, fails_with("experts.gguf", "cut short"));

  std::ofstream(file_->path(), std::ios::app | std::ios::binary) << contents_.substr(kept);
  EXPECT_EQ(step(layer, {1, 15}), expected);
  EXPECT_EQ(step(layer, {1, 15}), expected);
}

TEST_F(ExpertsInAFile, AreStillReadOnceTheFileIsDeleted) {
  const std::vector<float> expected = step(load(kExperts), {2, 9});
  const Layer layer = load(1);
  std::filesystem::remove(file_->path());
  EXPECT_EQ(step(layer, {2, 9}), expected);
}

}  // namespace
}  // namespace tacit::test
