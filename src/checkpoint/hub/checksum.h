#pragma once

#include <filesystem>
#include <stop_token>
#include <string>

#include "checkpoint/hub/listing.h"

namespace tacit {

// Its name in the cache: the etag, or a hash of those of its parts.
std::string blob_name(const Blob& blob);

// -1 if there is no such file.
int64_t size_on_disk(const std::filesystem::path& path);

// Reads the file at `path`, and says whether it has the size and the hashes of `blob`. Being
// stopped is an Error.
bool holds_blob(const std::filesystem::path& path, const Blob& blob,
                const std::stop_token& stop = {});

// The same, but a file that is too large to read at every start is judged by its size.
bool seems_to_hold_blob(const std::filesystem::path& path, const Blob& blob);

}  // namespace tacit
