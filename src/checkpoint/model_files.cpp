#include "checkpoint/model_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <fstream>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf/shards.h"
#include "checkpoint/safetensors/file.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// In order of name, without hidden entries such as macOS's "._model.gguf".
std::vector<fs::path> list_folder(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> entries;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (!entry->path().filename().native().starts_with('.')) entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

// One file of each model in `folder`.
std::vector<fs::path> gguf_models_in(const fs::path& folder) {
  std::map<fs::path, fs::path> by_first_shard;
  for (const fs::path& file : files_with_extension(folder, ".gguf")) {
    if (is_gguf_companion(file)) continue;
    const std::optional<ShardName> shard = parse_shard_name(file);
    by_first_shard.try_emplace(shard ? shard->sibling(1) : file, file);
  }
  std::vector<fs::path> models;
  models.reserve(by_first_shard.size());
  for (const auto& [first_shard, file] : by_first_shard) models.push_back(file);
  return models;
}

// Safetensors with a config.json come first: a GGUF beside them is usually made from them.
std::vector<fs::path> models_in(const fs::path& folder) {
  if (has_safetensors(folder) && is_present(folder / "config.json")) return {folder};
  return gguf_models_in(folder);
}

// Repositories give each large quantisation a folder of its own.
std::vector<fs::path> models_below(const fs::path& folder) {
  std::vector<fs::path> models;
  std::error_code error;
  for (const fs::path& entry : list_folder(folder, error)) {
    // A disk's lost+found, for one, cannot be read.
    if (!fs::is_directory(entry, error) || list_folder(entry, error).empty()) continue;
    for (const fs::path& model : models_in(entry)) models.push_back(model);
  }
  return models;
}

// The hub's cache keeps each commit of a repository in a folder of its own.
fs::path main_snapshot_or_itself(const fs::path& folder) {
  std::string commit;
  std::ifstream(folder / "refs" / "main") >> commit;
  const fs::path snapshot = folder / "snapshots" / commit;
  std::error_code error;
  return fs::is_directory(snapshot, error) ? snapshot : folder;
}

bool is_web_page(std::string_view contents) {
  std::string start = lower_case(contents.substr(0, 256));
  start.erase(0, start.find_first_not_of(" \t\r\n\xEF\xBB\xBF"));  // and a byte-order mark
  return std::ranges::any_of(std::array{"<!doctype", "<!--", "<html", "<head", "<?xml"},
                             [&](const char* tag) { return start.starts_with(tag); });
}

// A server's refusal, such as "Entry not found", saved under the name of a binary file.
bool is_short_message(std::string_view contents) {
  return contents.size() >= 8 && contents.size() <= 512 &&
         std::ranges::all_of(contents, [](unsigned char c) {
           return std::isprint(c) != 0 || std::isspace(c) != 0;
         });
}

}  // namespace

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() != fs::file_type::not_found;
}

bool has_extension(const fs::path& path, std::string_view extension) {
  return lower_case(path.extension().native()) == extension;
}

std::vector<fs::path> files_with_extension(const fs::path& folder, std::string_view extension) {
  std::error_code error;
  std::vector<fs::path> files = list_folder(folder, error);
  if (error) fail("{}: {}", folder.string(), error.message());
  std::erase_if(files, [&](const fs::path& file) {
    return !has_extension(file, extension) || fs::is_directory(file, error);
  });
  return files;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char c) { return std::tolower(c); });
  return result;
}

bool is_gguf_companion(const fs::path& file) {
  const std::string name = lower_case(file.filename().native());
  constexpr std::array kPrefixes = {"imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"};
  return name.find("mmproj") != std::string::npos || name.ends_with(".imatrix.gguf") ||
         std::ranges::any_of(kPrefixes, [&](const char* start) { return name.starts_with(start); });
}

std::optional<GgufPart> parse_gguf_part(const fs::path& file) {
  constexpr std::string_view kStart = ".part";
  constexpr int kMaxParts = 999;
  const std::string extension = file.extension();
  GgufPart part{.whole = fs::path(file).replace_extension()};
  if (!extension.starts_with(kStart) || !has_extension(part.whole, ".gguf")) return std::nullopt;
  const char* end = extension.data() + extension.size();
  const char* middle = std::from_chars(extension.data() + kStart.size(), end, part.number).ptr;
  if (!std::string_view(middle, end).starts_with("of") ||
      std::from_chars(middle + 2, end, part.count).ptr != end || part.number < 1 ||
      part.number > part.count || part.count > kMaxParts) {
    return std::nullopt;
  }
  return part;
}

fs::path locate_model(const fs::path& path) {
  if (const std::optional<GgufPart> part = parse_gguf_part(path); part && part->count > 1) {
    fail("{}: this is a part of a file; join all {} in order with `cat` into {}", path.string(),
         part->count, part->whole);
  }
  std::error_code error;
  if (!fs::is_directory(path, error)) return path;
  fs::path folder = main_snapshot_or_itself(path);
  std::vector<fs::path> models = models_in(folder);
  if (models.empty()) models = models_below(folder);
  if (models.empty()) return folder;
  if (models.size() == 1) return models.front();
  std::vector<std::string> names;
  names.reserve(models.size());
  for (const fs::path& model : models) names.push_back(model.lexically_relative(folder));
  fail("{}: the folder holds several models; name one of {}", folder.string(),
       fmt::join(names, ", "));
}

void reject_failed_download(std::string_view contents, const fs::path& path) {
  if (contents.empty()) fail("{}: the file is empty", path.string());
  if (contents.starts_with("version https://git-lfs")) {
    fail("{}: this is a Git LFS pointer, not the file itself; run `git lfs pull`", path.string());
  }
  if (is_web_page(contents)) {
    fail("{}: this is an HTML or XML page, not the file itself; download it again", path.string());
  }
  if (contents.starts_with(std::string(64, '\0'))) {
    fail("{}: the file starts with zeros, as an unfinished download does", path.string());
  }
}

void reject_failed_download(const MappedFile& file) {
  const std::span<const std::byte> bytes = file.bytes();
  const std::string_view contents(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  reject_failed_download(contents, file.path());
  if (is_short_message(contents)) {
    fail("{}: this is a message, not the file itself; it reads: {}", file.path().string(),
         contents.substr(0, contents.find_last_not_of("\r\n") + 1));
  }
}

}  // namespace tacit
