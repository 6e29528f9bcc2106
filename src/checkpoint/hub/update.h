#pragma once

#include <filesystem>

#include "checkpoint/hub/copies.h"

namespace tacit {

// Downloads what the snapshot of `listing` lacks of `part`, or has damaged, and then makes it that
// of the name's revision. Returns what to open.
std::filesystem::path update_snapshot(const HubSettings& settings, const HubName& name,
                                      ModelPart part, const HubListing& listing, CacheCheck check);

}  // namespace tacit
