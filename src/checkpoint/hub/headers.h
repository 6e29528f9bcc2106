#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/settings.h"

// The starts of GGUF files on the hub, which say all about a model but its weights' values.
namespace tacit {

// The first `bytes` of the file, or all of a shorter one. Throws an Error if they cannot be had.
std::string fetch_start(const HubSettings& settings, const std::string& commit_url,
                        const HubFile& file, int64_t bytes);

// Sparse files in a temporary folder, of their true sizes, with zeros after their headers.
struct GgufHeaders {
  std::filesystem::path first_shard;
  std::shared_ptr<const std::filesystem::path> folder;  // removed with its last owner
};

// Nothing unless `model` is a hub name with a quant, and the cache has no complete copy of it.
// Throws an Error that names the model and the cause.
std::optional<GgufHeaders> fetch_gguf_headers(std::string_view model);
std::optional<GgufHeaders> fetch_gguf_headers(std::string_view model, const HubSettings& settings);

}  // namespace tacit
