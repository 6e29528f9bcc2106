#include "checkpoint/model_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <span>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf_shards.h"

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

// Repositories give each large quantisation a folder of its own.
std::vector<fs::path> gguf_models_below(const fs::path& folder) {
  std::vector<fs::path> models;
  std::error_code error;
  for (const fs::path& entry : list_folder(folder, error)) {
    if (!fs::is_directory(entry, error)) continue;
    for (const fs::path& model : gguf_models_in(entry)) models.push_back(model);
  }
  return models;
}

bool is_web_page(std::string_view contents) {
  std::string start = lower_case(contents.substr(0, 64));
  start.erase(0, start.find_first_not_of(" \t\r\n"));
  return start.starts_with("<!doctype") || start.starts_with("<html") || start.starts_with("<?xml");
}

}  // namespace

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() != fs::file_type::not_found;
}

std::vector<fs::path> files_with_extension(const fs::path& folder, std::string_view extension) {
  std::error_code error;
  std::vector<fs::path> files = list_folder(folder, error);
  if (error) fail("{}: {}", folder.string(), error.message());
  std::erase_if(files, [&](const fs::path& file) {
    return file.extension() != extension || fs::is_directory(file, error);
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
  return name.find("mmproj") != std::string::npos || name.starts_with("imatrix") ||
         name.ends_with(".imatrix.gguf");
}

std::optional<fs::path> find_gguf_model(const fs::path& folder) {
  std::vector<fs::path> models = gguf_models_in(folder);
  if (models.empty()) models = gguf_models_below(folder);
  if (models.empty()) return std::nullopt;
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
}

void reject_failed_download(const MappedFile& file) {
  const std::span<const std::byte> bytes = file.bytes();
  reject_failed_download({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, file.path());
}

}  // namespace tacit
