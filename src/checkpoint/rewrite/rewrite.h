#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

// Joining and cutting GGUF models of any architecture. `model` is a GGUF file, any one of its
// shards, or its folder. Tensors and metadata keep their bytes and their order.
//
// The model, the names and the free space are checked before anything is written, and no file gets
// its name until all are whole. Every failure is an Error that names the file.
namespace tacit {

enum class IfExists { kFail, kOverwrite };

struct ShardLimits {
  int64_t bytes = 48'000'000'000;  // a larger tensor gets a shard to itself
  int64_t tensors = INT64_MAX;
};

// Writes the file `output`.
void merge_gguf(const std::filesystem::path& model, const std::filesystem::path& output,
                IfExists if_exists);

// Writes PREFIX-00001-of-0000N.gguf and its siblings, and returns their paths.
std::vector<std::filesystem::path> split_gguf(const std::filesystem::path& model,
                                              const std::filesystem::path& prefix,
                                              const ShardLimits& limits, IfExists if_exists);

}  // namespace tacit
