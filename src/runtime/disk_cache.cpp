#include "runtime/disk_cache.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/progress.h"
#include "checkpoint/fingerprint.h"
#include "runtime/weight_record.h"

namespace tacit {
namespace {

// The weights count here only as far as the fingerprints sample them.
std::string sampled_identity(const EngineOptions& options, const JointPlan& joint,
                             const std::string& fingerprint) {
  const Backend& backend = joint.own.runner->backend();
  std::string identity = fmt::format("{} {}", fingerprint, backend.cache_signature());
  if (const std::string& draft = joint.own.drafting.fingerprint; !draft.empty()) {
    identity += " draft " + draft;
  }
  if (const std::optional<WeightType> type = backend.dense_weights()) {
    identity += fmt::format(" dense {}", block_layout(*type).name);
  }
  // How the sums are split decides their last bits. A layout that the planner chose does not count:
  // it does so only on GPUs, whose last bits depend on the batch anyway.
  if (const Parallelism& parallelism = backend.parallelism(); parallelism.ranks() > 1) {
    identity += fmt::format(" on {} ranks{}{}", parallelism.ranks(),
                            options.backend.parallelism.expert_parallel ? ", whole experts" : "",
                            options.backend.deterministic ? ", deterministic" : "");
  }
  if (joint.own.runner->splits_rows() && !joint.own.on_gpu()) identity += ", split rows";
  return identity;
}

bool has_blocks_under(const std::filesystem::path& folder, const BlockId& root) {
  const auto hangs_from_root = [&](const std::filesystem::path& file) {
    try {
      const auto key = is_block_file_name(file) ? read_block_key(file) : std::nullopt;
      return key && key->parent == root;
    } catch (const Error&) {
      return false;  // the store removes it
    }
  };
  return std::ranges::any_of(std::filesystem::directory_iterator(folder), hangs_from_root);
}

// Blocks that were stored under a sampled identity alone do not say which weights made them. They
// go to the first weights that open the folder with that identity, and a file remembers which.
bool inherits_blocks(const std::filesystem::path& folder, const std::string& identity,
                     const std::string& weights) {
  const BlockId root = root_id(identity);
  const auto maker_file = (folder / block_file_name(root)).replace_extension("maker");
  const std::string maker = fmt::format("tacit maker 1\n{}\n", weights);
  try {
    if (!stamp_of(maker_file)) {
      write_atomically(maker_file, has_blocks_under(folder, root) ? maker : "");
    }
    return read_file(maker_file) == maker;
  } catch (const Error& error) {
    log::warning("older blocks of the disk cache are left unused: {}", error.what());
    return false;
  }
}

std::string cache_identity(const EngineOptions& options, JointPlan& joint) {
  const std::filesystem::path folder = BlockStore::prepare_folder(*options.kv_cache_dir);
  std::string weights;
  const auto cover = [&](const TensorTable& tensors, const std::string& fingerprint) {
    if (!fingerprint_skips_weights(tensors)) return;
    weights += " weights " + hash_weights(tensors, folder / (fingerprint + ".weights"));
  };
  const std::string fingerprint = joint.checkpoint.fingerprint();
  cover(joint.checkpoint.stored_tensors(), fingerprint);
  if (const Drafting& draft = joint.own.drafting; draft.tensors) {
    cover(*draft.tensors, draft.fingerprint);
  }
  const std::string identity = sampled_identity(options, joint, fingerprint);
  const bool suffices = weights.empty() || inherits_blocks(folder, identity, weights);
  return suffices ? identity : identity + weights;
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

std::unique_ptr<BlockStore> open_disk_cache(const EngineOptions& options, JointPlan& joint) {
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
