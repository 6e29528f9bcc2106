#pragma once

#include <cstdint>
#include <stop_token>
#include <string>

#include "base/progress.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/settings.h"

namespace tacit {

// How much of `file` the cache has, counting what a broken download left.
int64_t cached_bytes(const RepositoryCache& cache, const HubFile& file);

// Puts the blob of `file` in the cache, resuming and retrying as need be. A blob appears only once
// its size, and its SHA-256 if it has one, are right. Threads and processes may do this at once.
// `progress` moves on by the file's size. Being stopped is an Error, and keeps what has arrived.
void download_blob(const HubSettings& settings, const RepositoryCache& cache,
                   const std::string& url, const HubFile& file, Progress& progress,
                   const std::stop_token& stop);

}  // namespace tacit
