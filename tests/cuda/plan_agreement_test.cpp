// `plan`, `doctor` and `serve` in many sizes of memory, against what the loaded back end holds.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "backend/cuda/create.h"
#include "cli/doctor/checks.h"
#include "cuda/emulator/emulator.h"
#include "runtime/forecast.h"
#include "runtime/startup.h"
#include "support/files.h"

namespace tacit {
namespace {

constexpr int64_t kRamMargin = 256 << 20;
constexpr int64_t kAmpleRam = int64_t{1} << 32;

// With the MTP layer, whose experts are declared after the model's.
EngineOptions tiny_glm5(Device device) {
  return {.model = test::data_path("models/glm5-tiny/split").string(),
          .device = device,
          .backend = {.threads = 1},
          .capacity = {.max_model_len = 32, .max_num_seqs = 1, .max_num_batched_tokens = 8},
          .speculative = "mtp"};
}

PlannedModel as_plan_does(const EngineOptions& options, int64_t ram_bytes) {
  const PlanOptions plan{.engine = options, .machine = {.memory_bytes = ram_bytes}};
  return make_forecast(plan, open_to_plan(plan).checkpoint);
}

void expect_doctor_says(const Plan& plan, const EngineOptions& options) {
  const doctor::Finding fit = doctor::check_model(options).back();
  EXPECT_THAT(fit.text, ::testing::EndsWith(": " + describe_residency(plan)));
  EXPECT_THAT(fit.text, ::testing::HasSubstr(fmt::format("of {} tokens", plan.cache_tokens())));
  EXPECT_EQ(fit.verdict, plan.streams_weights ? doctor::Verdict::kWarning : doctor::Verdict::kOk);
}

// Returns the logits after a prompt.
std::vector<float> expect_server_holds(const Plan& plan, const EngineOptions& options) {
  const PreparedModel model = prepare_model(options);
  EXPECT_EQ(model.limits.scheduler.pages, plan.limits.scheduler.pages);
  EXPECT_EQ(model.limits.max_model_len, plan.limits.max_model_len);
  load_weights(model, model.limits.scheduler.pages);
  const ResidentBytes held = model.runner->backend().resident_bytes();
  EXPECT_EQ(held.card, plan.card.bytes);
  EXPECT_EQ(held.ram, plan.ram.bytes + plan.mirrored_bytes);

  Step step{.output_rows = {7}};
  step.add_sequence(std::array{0}, std::array{3, 500, 77, 410, 9, 250, 31, 128}, 0);
  const std::span logits = model.runner->run(step);
  return {logits.begin(), logits.end()};
}

struct Outcome {
  Plan plan;
  std::vector<float> logits;
};

Outcome expect_agreement(EngineOptions options, int64_t ram_bytes) {
  SCOPED_TRACE(::testing::Message() << ram_bytes << " bytes of RAM");
  const Plan plan = as_plan_does(options, ram_bytes).plan;
  options.supposed.host_bytes = ram_bytes;
  expect_doctor_says(plan, options);
  return {plan, expect_server_holds(plan, options)};
}

TEST(Agreement, InAnyRamAndWithTheSameBits) {
  const EngineOptions options = tiny_glm5(Device::kCpu);
  const Manifest manifest = as_plan_does(options, kAmpleRam).manifest;
  const Outcome ample = expect_agreement(options, kAmpleRam);

  constexpr int64_t kSizes = 60;
  std::set<int64_t> resident_experts;
  for (int64_t size = 0; size <= kSizes; ++size) {
    const int64_t spare = manifest.weight_bytes * 6 / 5 * size / kSizes;
    const Outcome outcome = expect_agreement(options, manifest.working_bytes + kRamMargin + spare);
    EXPECT_TRUE(outcome.logits == ample.logits) << size;
    resident_experts.insert(outcome.plan.ram.experts);
  }
  EXPECT_THAT(resident_experts, ::testing::IsSupersetOf({int64_t{0}, manifest.experts()}));
  EXPECT_GT(std::ssize(resident_experts), manifest.experts() / 3);
}

TEST(Agreement, OnAnyCardBesideAnyRam) {
  ASSERT_EQ(cuda::why_unavailable(), std::nullopt);
  EngineOptions options = tiny_glm5(Device::kCuda);
  emulator::Card card = emulator::kSm120;
  Manifest manifest;
  int64_t least = card.memory_bytes;  // for all but the experts and the KV cache
  {
    const PlannedModel ample = as_plan_does(options, kAmpleRam);
    manifest = ample.manifest;
    least += manifest.working_bytes + manifest.weight_bytes - manifest.expert_card_bytes() -
             ample.memory.device_bytes();
  }

  constexpr int64_t kSizes = 4;
  std::set<int64_t> card_experts;
  int in_all_three = 0;
  int caches = 0;
  for (int64_t size = 0; size <= kSizes; ++size) {
    card.memory_bytes =
        least + 64 * manifest.slot_bytes + manifest.expert_card_bytes() * size / kSizes;
    SCOPED_TRACE(::testing::Message() << card.memory_bytes << " bytes on the card");
    emulator::use_card(card);
    options.backend.deterministic = false;
    const Plan caching = expect_agreement(options, kAmpleRam).plan;
    if (caching.mirrored_bytes > 0) ++caches;
    options.backend.deterministic = true;
    const Outcome ample = expect_agreement(options, kAmpleRam);
    const Outcome scarce = expect_agreement(options, kRamMargin + manifest.host_buffer_bytes +
                                                         manifest.read_buffer_bytes / 2 +
                                                         ample.plan.ram.bytes * 3 / 4);
    EXPECT_TRUE(scarce.logits == ample.logits);
    const Plan& plan = scarce.plan;
    card_experts.insert(plan.card.experts);
    if (std::min({plan.card.experts, plan.ram.experts, plan.files.experts}) > 0) ++in_all_three;
  }
  EXPECT_EQ(std::ssize(card_experts), kSizes + 1);
  EXPECT_TRUE(card_experts.contains(manifest.experts()));
  EXPECT_GT(in_all_three, 0);
  EXPECT_GE(caches, 2);
  emulator::use_card(emulator::kSm120);
}

TEST(Agreement, OnWholeAttentionWeightsWhichGoBeforeAnExpertDoes) {
  EngineOptions options = tiny_glm5(Device::kCuda);
  options.capacity.kv_cache_tokens = 32;
  options.capacity.max_num_batched_tokens = kLeastSplitRows;
  options.backend.parallelism.group = make_simulated_rank(0, 2);
  const Checkpoint checkpoint = Checkpoint::open(options.model);
  emulator::Card card = emulator::kSm120;
  const auto plan_and_shrink_card = [&](bool splits) {
    emulator::use_card(card);
    const PlannedModel model = plan_model(checkpoint, options, Device::kCuda);
    EXPECT_EQ(model.runner->splits_rows(), splits);
    EXPECT_EQ(model.offloaded_experts(), 0);
    // The next card is a little too small for this plan.
    card.memory_bytes -= model.memory.device_bytes() - model.manifest.working_bytes -
                         model.plan.card.bytes - model.plan.cache_bytes + 1;
    return model.plan;
  };
  const Plan split = plan_and_shrink_card(true);
  expect_server_holds(split, options);
  const Plan plain = plan_and_shrink_card(false);
  expect_server_holds(plain, options);
  EXPECT_LT(plain.card.bytes, split.card.bytes);
  emulator::use_card(emulator::kSm120);
}

}  // namespace
}  // namespace tacit
