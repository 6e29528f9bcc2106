#include <fmt/format.h>
#include <unistd.h>

#include "base/error.h"
#include "base/progress.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/kernel_files.h"

namespace tacit::doctor {
namespace {

namespace fs = std::filesystem;

fs::path nearest_existing(const fs::path& folder) {
  std::error_code ignored;
  fs::path path = fs::absolute(folder, ignored);
  while (path.has_relative_path() && !fs::exists(path, ignored)) path = path.parent_path();
  return path;
}

int64_t bytes_of_files_in(const fs::path& folder) {
  int64_t bytes = 0;
  for (const fs::path& file : list_folder(folder)) {
    std::error_code error;
    const uintmax_t size = fs::file_size(file, error);
    if (!error) bytes += static_cast<int64_t>(size);
  }
  return bytes;
}

// Throws an Error unless files can be made there.
int64_t free_bytes_in(const fs::path& folder) {
  const fs::path existing = nearest_existing(folder);
  std::error_code error;
  const fs::space_info space = fs::space(existing, error);
  if (error || access((existing / "").c_str(), W_OK | X_OK) != 0) {
    fail("{} cannot be written: {}", folder.string(), errno_text());
  }
  return static_cast<int64_t>(space.available);
}

}  // namespace

Finding check_cache_folder(const fs::path& folder, int64_t bytes) {
  try {
    const int64_t free = free_bytes_in(folder);
    const std::string text = fmt::format("{} has {} free", folder.string(), format_bytes(free));
    if (free >= bytes || free + bytes_of_files_in(folder) >= bytes) {
      return {.topic = "disk", .text = text};
    }
    return {Verdict::kWarning, "disk",
            fmt::format("{}, and the cache may grow to {}", text, format_bytes(bytes)),
            "lower --kv-cache-dir-size, or free some space"};
  } catch (const Error& error) {
    return {Verdict::kProblem, "disk", error.what(),
            "give --kv-cache-dir a folder that this user may write"};
  }
}

Finding check_hub_folder(const fs::path& folder) {
  constexpr int64_t kLeastBytes = 1'000'000'000;
  Finding finding{Verdict::kWarning, "disk", "", "to download models, point HF_HOME elsewhere"};
  try {
    const int64_t free = free_bytes_in(folder);
    finding.text = fmt::format("{} has {} free for downloads", folder.string(), format_bytes(free));
    if (free >= kLeastBytes) return {.topic = finding.topic, .text = finding.text};
  } catch (const Error& error) {
    finding.text = error.what();
  }
  return finding;
}

}  // namespace tacit::doctor
