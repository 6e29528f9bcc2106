#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/gguf/file.h"
#include "checkpoint/tensor_table.h"

// A GGUF model as a list of shards. A model in one file is a list of one.
namespace tacit {

// The parts of "STEM-00002-of-00011.gguf".
struct ShardName {
  std::string stem;    // with its folder
  int64_t number = 0;  // from 1
  int64_t count = 0;

  std::filesystem::path sibling(int64_t sibling_number) const;
};

std::optional<ShardName> parse_shard_name(const std::filesystem::path& path);

// The first shard has the model's metadata, and may have no tensors.
GgufFile open_first_shard(const std::filesystem::path& any_shard);

// `first` and the shards beside it, in order.
std::vector<GgufFile> open_shards(const GgufFile& first);

// The tensors of `first` and of the shards beside it. Throws an Error that names any shard that is
// missing, damaged or part of another model.
TensorTable read_gguf_tensors(const GgufFile& first);

}  // namespace tacit
