#include "runtime/disk_cache.h"

#include <algorithm>
#include <string>

#include "base/log.h"
#include "base/progress.h"

namespace tacit {
namespace {

std::string cache_identity(const EngineOptions& options, const JointPlan& joint) {
  const Backend& backend = joint.own.runner->backend();
  std::string identity =
      fmt::format("{} {}", joint.checkpoint.fingerprint(), backend.cache_signature());
  if (const std::string& draft = joint.own.drafting.fingerprint; !draft.empty()) {
    identity += " draft " + draft;
  }
  // How the sums are split decides their last bits.
  if (const Parallelism& parallelism = backend.parallelism(); parallelism.ranks() > 1) {
    identity += fmt::format(" on {} ranks{}{}", parallelism.ranks(),
                            parallelism.places_experts() ? ", whole experts" : "",
                            options.backend.deterministic ? ", deterministic" : "");
  }
  return identity;
}

}  // namespace

std::vector<ranks::SlotPart> split_slot_parts(const JointPlan& joint) {
  if (joint.ranks.size() == 1 || std::ranges::none_of(joint.ranks, &RankSummary::splits_cache)) {
    return {};
  }
  std::vector<ranks::SlotPart> parts(joint.ranks.size());
  std::ranges::transform(joint.ranks, parts.begin(), &RankSummary::slot);
  return parts;
}

std::unique_ptr<BlockStore> open_disk_cache(const EngineOptions& options, const JointPlan& joint) {
  if (!options.kv_cache_dir) return nullptr;
  const std::vector<ranks::SlotPart> parts = split_slot_parts(joint);
  int64_t slot_bytes = parts.empty() ? joint.own.drafting.disk_slot_bytes : 0;
  for (const ranks::SlotPart& part : parts) slot_bytes += part.disk_bytes;
  auto store = std::make_unique<BlockStore>(*options.kv_cache_dir, options.kv_cache_dir_bytes,
                                            cache_identity(options, joint), slot_bytes);
  log::info("disk cache: {} ({} used of {})", options.kv_cache_dir->string(),
            format_bytes(store->bytes()), format_bytes(options.kv_cache_dir_bytes));
  return store;
}

}  // namespace tacit
