#include "checkpoint/hub/hub.h"

#include <algorithm>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/fatal.h"
#include "base/function_ref.h"
#include "base/log.h"
#include "checkpoint/hub/copies.h"
#include "checkpoint/hub/update.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// With a copy at hand, an absent or slow hub must not hold up the start.
HubSettings impatient(HubSettings settings) {
  settings.attempts = 1;
  settings.request_deadline = std::min(settings.listing_timeout, std::chrono::seconds(10));
  return settings;
}

class Resolver {
 public:
  Resolver(const HubName& name, ModelPart part, const HubSettings& settings)
      : name_(name), part_(part), settings_(settings), cache_(settings.cache, name.repository) {}

  // Keeps to a complete copy, if there is one.
  fs::path resolve() const {
    if (settings_.offline) return offline_copy(CacheCheck::kQuick);
    std::optional<CachedCopy> copy = find_copy(cache_, name_, part_, CacheCheck::kQuick).copy;
    if (copy) copy = compare_with_hub(*copy);
    if (copy) return copy->path;
    return update_snapshot(settings_, name_, part_, list_upstream(), CacheCheck::kQuick);
  }

  fs::path pull() const {
    if (settings_.offline) return offline_copy(CacheCheck::kFull);
    std::optional<HubListing> listing;
    try {
      listing = list_upstream();
    } catch (const TemporaryError& error) {
      const CopySearch search = find_copy(cache_, name_, part_, CacheCheck::kFull);
      if (!search.copy) throw;
      log::warning("{}; keeping the cached copy", error.what());
      return search.copy->path;
    }
    return update_snapshot(settings_, name_, part_, *listing, CacheCheck::kFull);
  }

 private:
  HubListing list_upstream() const {
    return list_commit(settings_, name_.repository,
                       find_commit(settings_, name_.repository, name_.revision));
  }

  fs::path offline_copy(CacheCheck check) const {
    const CopySearch search = find_copy(cache_, name_, part_, check);
    if (search.copy) return search.copy->path;
    fail("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set, and {} has no complete copy: {}",
         settings_.cache.string(), search.why_none);
  }

  // Says whether the hub has moved on. Gives nothing only if the copy came without a listing, and
  // the hub's shows it to be damaged or another model.
  std::optional<CachedCopy> compare_with_hub(CachedCopy copy) const {
    const HubSettings settings = impatient(settings_);
    try {
      const std::string commit = find_commit(settings, name_.repository, name_.revision);
      std::optional<HubListing> listing = cache_.listing(copy.commit);
      if (!listing) {
        listing = list_commit(settings, name_.repository, commit);
        const CopySearch search = find_copy(cache_, name_, part_, CacheCheck::kQuick, &*listing);
        if (!search.copy) return std::nullopt;
        copy = *search.copy;
      }
      if (commit != copy.commit) {
        log::info(
            "{}: using the cached commit {:.12}; the hub has a newer one, {:.12}, and "
            "`tacit pull {}` updates to it",
            name_.repository, copy.commit, commit, name_.text());
      } else if (listing->commit() == commit) {
        // Another program may have left out optional files.
        update_snapshot(settings, name_, part_, *listing, CacheCheck::kQuick);
      }
    } catch (const std::runtime_error& error) {  // an Error or a filesystem_error
      log::warning("{}; using the cached copy", error.what());
    }
    return copy;
  }

  const HubName& name_;
  const ModelPart part_;
  const HubSettings& settings_;
  const RepositoryCache cache_;
};

// Puts the repository's name before the cause of a failure.
fs::path naming_failures(const HubName& name, FunctionRef<fs::path()> job) {
  try {
    return job();
  } catch (const TemporaryError& error) {
    throw TemporaryError(fmt::format("{}: {}", name.repository, error.what()));
  } catch (const std::runtime_error& error) {  // an Error or a filesystem_error
    fail("{}: {}", name.repository, error.what());
  }
}

}  // namespace

fs::path resolve_local_model(std::string_view model) {
  const std::optional<HubName> name = hub_name_unless_path(model, hub_endpoint());
  if (!name) return model;
  const HubSettings settings = HubSettings::from_environment();
  return naming_failures(*name, [&] {
    const CopySearch search = find_copy(RepositoryCache(settings.cache, name->repository), *name,
                                        ModelPart::kWhole, CacheCheck::kQuick);
    if (search.copy) return search.copy->path;
    fail("{} has no complete copy of {}: {}; `tacit pull` downloads one", settings.cache.string(),
         name->text(), search.why_none);
  });
}

fs::path pull_model(std::string_view model, const HubSettings& settings) {
  const std::optional<HubName> name = parse_hub_name(model, settings.endpoint);
  if (!name) fail("{}: not a hub name, which looks like owner/repo or owner/repo:QUANT", model);
  return naming_failures(*name,
                         [&] { return Resolver(*name, ModelPart::kWhole, settings).pull(); });
}

fs::path resolve_model(std::string_view model, ModelPart part) {
  if (!hub_name_unless_path(model, hub_endpoint())) return model;
  return resolve_model(model, part, HubSettings::from_environment());
}

fs::path resolve_model(std::string_view model, ModelPart part, const HubSettings& settings) {
  const std::optional<HubName> name = hub_name_unless_path(model, settings.endpoint);
  if (!name) return model;
  return naming_failures(*name, [&] { return Resolver(*name, part, settings).resolve(); });
}

}  // namespace tacit
