#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/disk/block_store.h"
#include "runtime/joint_plan.h"

// The identity and the slot of a model's disk cache. Both are part of the released format: a change
// to the first orphans every block, and one to the second misreads them.
namespace tacit {

// Each rank's part of a slot. Empty if all ranks hold the same KV cache.
std::vector<ranks::SlotPart> split_slot_parts(const JointPlan& joint);

// Null without --kv-cache-dir.
std::unique_ptr<BlockStore> open_disk_cache(const EngineOptions& options, JointPlan& joint);

}  // namespace tacit
