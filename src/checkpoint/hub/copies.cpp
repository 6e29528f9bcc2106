#include "checkpoint/hub/copies.h"

#include "base/error.h"
#include "checkpoint/hub/checksum.h"
#include "checkpoint/hub/selection.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// Among the few files of a snapshot, a name may fit a model that it does not mean in the whole
// repository, as IQ2_KS fits smol-IQ2_KS.
void require_meant(const std::string& entry, const HubListing& listing, const std::string& quant) {
  const std::string meant = select_model(listing.paths(), quant);
  if (meant != entry) fail("it has no {}", meant.empty() ? "safetensors model" : meant);
}

// A later commit settles what the name means only if it has this model and singles out another.
void require_still_meant(const std::string& entry, const HubListing& later,
                         const std::string& quant) {
  if (!later.blobs().contains(entry)) return;
  try {
    select_model(later.paths(), quant);
  } catch (const Error&) {
    return;
  }
  require_meant(entry, later, quant);
}

fs::path check_snapshot(const RepositoryCache& cache, const std::string& commit,
                        const HubName& name, ModelPart part, CacheCheck check,
                        const HubListing* upstream) {
  const fs::path snapshot = cache.snapshot(commit);
  std::optional<HubListing> listing = cache.listing(commit);
  if (!listing && upstream != nullptr && upstream->commit() == commit) listing = *upstream;
  const auto fetch = [&](const std::string& path) { return snapshot / path; };
  const Selection selection = select_files(files_in_snapshot(snapshot), name.quant, part, fetch);
  if (part == ModelPart::kWhole) {
    if (listing) require_meant(selection.entry, *listing, name.quant);
    if (!listing && upstream != nullptr)
      require_still_meant(selection.entry, *upstream, name.quant);
  }
  for (const std::string& path : selection.all()) {
    if (listing && listing->blobs().contains(path) &&
        !passes_check(snapshot / path, listing->blobs().at(path), check)) {
      fail("{} differs from the hub's file", (snapshot / path).string());
    }
  }
  return selection.entry_in(snapshot);
}

}  // namespace

bool passes_check(const fs::path& path, const Blob& blob, CacheCheck check) {
  return check == CacheCheck::kFull ? holds_blob(path, blob) : seems_to_hold_blob(path, blob);
}

CopySearch find_copy(const RepositoryCache& cache, const HubName& name, ModelPart part,
                     CacheCheck check, const HubListing* upstream) {
  std::optional<std::string> first_cause;
  for (const std::string& commit : cache.commits_of(name.revision)) {
    try {
      return {CachedCopy{commit, check_snapshot(cache, commit, name, part, check, upstream)}};
    } catch (const Error& error) {
      if (!first_cause) first_cause = error.what();
    }
  }
  return {.why_none = first_cause.value_or("nothing of it is cached")};
}

}  // namespace tacit
