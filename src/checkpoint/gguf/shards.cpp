#include "checkpoint/gguf/shards.h"

#include <algorithm>
#include <string_view>
#include <system_error>

#include "base/error.h"
#include "checkpoint/model_files.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTotalTensors = "split.tensors.count";

// Follows links only as far as the first that is named like a shard: in the hub's cache such a link
// has its siblings beside it, and its target does not.
std::optional<ShardName> find_shard_name(fs::path path) {
  constexpr int kMaxLinks = 40;
  for (int links = 0; links < kMaxLinks; ++links) {
    if (std::optional<ShardName> name = parse_shard_name(path)) return name;
    std::error_code not_a_link;
    path = path.parent_path() / fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
  }
  return std::nullopt;
}

// Merging shards leaves split.count behind, as 0.
int64_t shard_count(const GgufFile& file) {
  return std::max<int64_t>(file.find<int64_t>("split.count").value_or(1), 1);
}

int64_t shard_index(const GgufFile& file) {
  return file.find<int64_t>("split.no").value_or(0);
}

GgufFile open_shard(const ShardName& name, int64_t number) {
  const fs::path path = name.sibling(number);
  if (!is_present(path)) fail("{}: shard {} of {} is missing", path.string(), number, name.count);
  GgufFile shard(path);
  if (shard_count(shard) != name.count || shard_index(shard) != number - 1) {
    fail(
        "{}: named as shard {} of {}, but its header says {} of {}; it was renamed or belongs to "
        "another model",
        path.string(), number, name.count, static_cast<uint64_t>(shard_index(shard)) + 1,
        shard_count(shard));
  }
  return shard;
}

// Most tools give a later shard only the split.* keys. Some repeat the model's metadata.
template <class T>
void check_agreement(const GgufFile& first, const GgufFile& shard, std::string_view key) {
  const std::optional<T> expected = first.find<T>(key);
  const std::optional<T> found = shard.find<T>(key);
  if (expected && found && *found != *expected) {
    shard.reject(key, fmt::format("is {}, but {} in {}; the shards belong to different models",
                                  *found, *expected, first.path().string()));
  }
}

}  // namespace

fs::path ShardName::sibling(int64_t sibling_number) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, sibling_number, count);
}

std::optional<ShardName> parse_shard_name(const fs::path& path) {
  constexpr std::string_view kSuffix = "-#####-of-#####.gguf";
  const std::string& text = path.native();
  if (text.size() < kSuffix.size()) return std::nullopt;
  const std::string suffix = text.substr(text.size() - kSuffix.size());
  const auto matches = [](char c, char pattern) {
    return pattern == '#' ? c >= '0' && c <= '9' : c == pattern;
  };
  if (!std::ranges::equal(suffix, kSuffix, matches)) return std::nullopt;
  ShardName name{.stem = text.substr(0, text.size() - kSuffix.size()),
                 .number = std::stoi(suffix.substr(kSuffix.find('#'))),
                 .count = std::stoi(suffix.substr(kSuffix.rfind('-') + 1))};
  if (name.number < 1 || name.number > name.count) return std::nullopt;
  return name;
}

GgufFile open_first_shard(const fs::path& any_shard) {
  GgufFile given(any_shard);
  if (const std::optional<ShardName> name = find_shard_name(any_shard)) return open_shard(*name, 1);
  if (const int64_t count = shard_count(given); count > 1) {
    fail(
        "{}: this is one shard of {}, and the others cannot be found because it was renamed; "
        "shards are named like NAME-00001-of-{:05}.gguf",
        any_shard.string(), count, count);
  }
  return given;
}

std::vector<GgufFile> open_shards(const GgufFile& first) {
  std::vector<GgufFile> shards = {first};
  const std::optional<ShardName> name = parse_shard_name(first.path());
  for (int64_t number = 2; name && number <= name->count; ++number) {
    const GgufFile& shard = shards.emplace_back(open_shard(*name, number));
    check_agreement<int64_t>(first, shard, kTotalTensors);
    check_agreement<std::string>(first, shard, "general.architecture");
    check_agreement<std::string>(first, shard, "general.name");
  }
  return shards;
}

TensorTable read_gguf_tensors(const GgufFile& first) {
  const std::vector<GgufFile> shards = open_shards(first);
  TensorTable tensors(first.path());
  for (const GgufFile& shard : shards) tensors.add(shard.tensors());
  if (parse_shard_name(first.path())) {
    const int64_t total = first.find<int64_t>(kTotalTensors).value_or(tensors.size());
    if (total != tensors.size()) {
      first.reject(kTotalTensors,
                   fmt::format("is {}, but the shards up to {} hold {}; one of them "
                               "is damaged or belongs to another model",
                               total, shards.back().path().filename().string(), tensors.size()));
    }
  }
  if (tensors.size() == 0) fail("{}: the file holds no tensors", first.path().string());
  return tensors;
}

}  // namespace tacit
