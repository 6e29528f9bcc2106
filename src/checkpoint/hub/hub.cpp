#include "checkpoint/hub/hub.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <exception>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/fatal.h"
#include "base/log.h"
#include "base/progress.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/selection.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

struct HubName {
  std::string repository;  // "owner/repo"
  std::string quant;
};

// The hub's rule for either half of a repository's name.
bool is_name(std::string_view name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && name.size() <= 96 && is_word(name.front()) && is_word(name.back()) &&
         std::ranges::all_of(name, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         name.find("--") == std::string_view::npos && name.find("..") == std::string_view::npos;
}

bool has_file_extension(const fs::path& path) {
  const fs::path extension = path.extension();
  return extension == ".gguf" || extension == ".GGUF" || extension == ".safetensors" ||
         extension == ".json" || extension == ".bin";
}

// Nothing unless `model` has the form owner/repo[:quant].
std::optional<HubName> split_hub_name(std::string_view model) {
  const size_t colon = model.find(':');
  const std::string_view repository = model.substr(0, colon);
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !is_name(repository.substr(0, slash)) ||
      !is_name(repository.substr(slash + 1)) || model.ends_with(':')) {
    return std::nullopt;
  }
  return HubName{std::string(repository),
                 std::string(colon == std::string_view::npos ? "" : model.substr(colon + 1))};
}

// Nothing for a path that exists. A mistyped path is an Error, and is not shown to the hub.
std::optional<HubName> parse_hub_name(std::string_view model) {
  std::error_code cause;
  if (fs::exists(model, cause)) return std::nullopt;
  std::optional<HubName> name = split_hub_name(model);
  if (!name || (name->quant.empty() && has_file_extension(model))) {
    fail("{}: {}", model, cause ? cause.message() : "no such file or folder");
  }
  const std::string_view owner = model.substr(0, model.find('/'));
  if (name->quant.empty() && fs::is_directory(owner, cause)) {
    fail("{}: no such file or folder (not taken for a hub name, as {} is a folder here)", model,
         owner);
  }
  return name;
}

// Runs `job` for each of `paths`, on up to `threads` threads. The first failure stops the others.
void for_each_at_once(const std::vector<std::string>& paths, int threads,
                      FunctionRef<void(const std::string&, const std::stop_token&)> job) {
  std::atomic<size_t> next = 0;
  std::stop_source stop;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (size_t index = next++; index < paths.size() && !stop.stop_requested(); index = next++) {
        job(paths[index], stop.get_token());
      }
    } catch (...) {
      if (stop.request_stop()) failure = std::current_exception();
    }
  };
  std::vector<std::jthread> others;
  while (std::ssize(others) + 1 < std::min<int64_t>(threads, std::ssize(paths))) {
    others.emplace_back(work);
  }
  work();
  others.clear();
  if (failure) std::rethrow_exception(failure);
}

fs::path entry_path(const fs::path& snapshot, const Selection& selection) {
  return selection.entry.empty() ? snapshot : snapshot / selection.entry;
}

class Resolver {
 public:
  Resolver(const HubName& name, ModelPart part, const HubSettings& settings)
      : name_(name), part_(part), settings_(settings), cache_(settings.cache, name.repository) {}

  fs::path resolve() {
    std::string why_not_cached;
    const std::optional<fs::path> cached = find_cached(why_not_cached);
    if (settings_.offline) {
      if (cached) return *cached;
      fail("HF_HUB_OFFLINE is set, and {} has no complete copy: {}", settings_.cache.string(),
           why_not_cached);
    }
    try {
      listing_ = list_repository(cached ? impatient_settings() : settings_, name_.repository);
    } catch (const Error& error) {
      if (!cached) throw;
      log::warning("{}; using the cached copy", error.what());
      return *cached;
    }
    return update();
  }

  std::optional<fs::path> find_cached(std::string& why_not) const {
    why_not = "nothing of it is cached";
    for (const fs::path& snapshot : cache_.snapshots()) {
      try {
        const auto fetch = [&](const std::string& path) { return snapshot / path; };
        return entry_path(snapshot,
                          select_files(files_in_snapshot(snapshot), name_.quant, part_, fetch));
      } catch (const Error& error) {
        why_not = error.what();
      }
    }
    return std::nullopt;
  }

 private:
  // With a copy at hand, an absent hub should not hold up the start.
  HubSettings impatient_settings() const {
    HubSettings settings = settings_;
    settings.attempts = 1;
    settings.listing_timeout = std::min(settings.listing_timeout, std::chrono::seconds(10));
    return settings;
  }

  fs::path update() const {
    const fs::path snapshot = cache_.snapshot(listing_.commit);
    std::set<std::string> available;
    for (const auto& [path, file] : listing_.files) available.insert(path);
    const auto fetch = [&](const std::string& path) {
      download({.files = {path}});
      return snapshot / path;
    };
    const Selection selection = select_files(available, name_.quant, part_, fetch);
    download(selection);
    cache_.set_main(listing_.commit);
    return entry_path(snapshot, selection);
  }

  bool in_snapshot(const std::string& path) const {
    std::error_code absent;
    const auto size = fs::file_size(cache_.snapshot(listing_.commit) / path, absent);
    return !absent && static_cast<int64_t>(size) == listing_.files.at(path).size;
  }

  // The etag becomes a file's name.
  const HubFile& checked_file(const std::string& path) const {
    const HubFile& file = listing_.files.at(path);
    if (file.etag.starts_with('*')) {  // the hub masks what the user may not read
      fail("the repository is gated: accept its terms on the hub and set HF_TOKEN");
    }
    if (!is_hash(file.etag)) fail("refusing the etag \"{}\" of {}", file.etag, path);
    return file;
  }

  void require_space(int64_t bytes) const {
    fs::create_directories(cache_.blobs());
    const auto free = static_cast<int64_t>(fs::space(cache_.blobs()).available);
    if (free >= 0 && free < bytes) {
      fail("it needs {} more, but {} has {} free; HF_HUB_CACHE chooses another folder",
           format_bytes(bytes), settings_.cache.string(), format_bytes(free));
    }
  }

  void download(Selection wanted) const {
    const auto is_cached = [&](const std::string& path) { return in_snapshot(path); };
    std::erase_if(wanted.files, is_cached);
    std::erase_if(wanted.weights, is_cached);
    std::vector<std::string> paths = wanted.files;
    paths.insert(paths.end(), wanted.weights.begin(), wanted.weights.end());
    if (paths.empty()) return;
    int64_t total = 0;
    int64_t missing = 0;
    for (const std::string& path : paths) {
      const HubFile& file = checked_file(path);
      if (__builtin_add_overflow(total, file.size, &total)) fail("its files are absurdly large");
      missing += file.size - cached_bytes(cache_, file);
    }
    require_space(missing);
    log::info("downloading {} of {} into {}", format_bytes(missing), name_.repository,
              settings_.cache.string());
    Progress progress("Downloading " + name_.repository, total);
    const auto download_file = [&](const std::string& path, const std::stop_token& stop) {
      const HubFile& file = listing_.files.at(path);
      const std::string url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint,
                                          name_.repository, listing_.commit, escape_url_path(path));
      download_blob(settings_, cache_, url, file, progress, stop);
      cache_.link(listing_.commit, path, file.etag);
    };
    for_each_at_once(wanted.files, 1, download_file);
    for_each_at_once(wanted.weights, settings_.connections, download_file);
  }

  const HubName& name_;
  const ModelPart part_;
  const HubSettings& settings_;
  const RepositoryCache cache_;
  HubListing listing_;
};

fs::path resolve_on_hub(const HubName& name, ModelPart part, const HubSettings& settings) {
  try {
    return Resolver(name, part, settings).resolve();
  } catch (const TemporaryError& error) {
    throw TemporaryError(fmt::format("{}: {}", name.repository, error.what()));
  } catch (const std::runtime_error& error) {  // an Error or a filesystem_error
    fail("{}: {}", name.repository, error.what());
  }
}

}  // namespace

fs::path resolve_local_model(std::string_view model) {
  const std::optional<HubName> name = parse_hub_name(model);
  if (!name) return model;
  const HubSettings settings = HubSettings::from_environment();
  std::string why_not;
  const auto cached = Resolver(*name, ModelPart::kWhole, settings).find_cached(why_not);
  if (!cached) {
    fail("{}: {} has no complete copy: {}; `tacit pull` downloads one", model,
         settings.cache.string(), why_not);
  }
  return *cached;
}

fs::path pull_model(std::string_view model, const HubSettings& settings) {
  const std::optional<HubName> name = split_hub_name(model);
  if (!name) fail("{}: not a hub name, which looks like owner/repo or owner/repo:QUANT", model);
  return resolve_on_hub(*name, ModelPart::kWhole, settings);
}

fs::path resolve_model(std::string_view model, ModelPart part) {
  const std::optional<HubName> name = parse_hub_name(model);
  return name ? resolve_on_hub(*name, part, HubSettings::from_environment()) : fs::path(model);
}

fs::path resolve_model(std::string_view model, ModelPart part, const HubSettings& settings) {
  const std::optional<HubName> name = parse_hub_name(model);
  return name ? resolve_on_hub(*name, part, settings) : fs::path(model);
}

}  // namespace tacit
