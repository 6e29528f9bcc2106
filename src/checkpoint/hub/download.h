#pragma once

#include <cstdint>
#include <stop_token>
#include <string>

#include "base/progress.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/settings.h"

namespace tacit {

// How much of `blob` the cache has, counting what a broken download left.
int64_t cached_bytes(const RepositoryCache& cache, const Blob& blob);

// Puts `blob` in the cache from under `commit_url`, resuming and retrying as need be. It appears
// only once it has been read back and has the right hash, and one that is there already is checked
// too. Threads, processes and hosts may do this at once. `progress` moves on by the blob's size.
// Being stopped is an Error, and keeps what has arrived.
void download_blob(const HubSettings& settings, const RepositoryCache& cache,
                   const std::string& commit_url, const Blob& blob, Progress& progress,
                   const std::stop_token& stop);

}  // namespace tacit
