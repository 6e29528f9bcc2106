#include "checkpoint/hub/name.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include "base/error.h"
#include "base/escapes.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/model_files.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// Removes from `text` all up to and including the first `separator`, and gives what preceded that.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

// The hub's rule for either half of a repository's name.
bool is_name(std::string_view name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && name.size() <= 96 && is_word(name.front()) && is_word(name.back()) &&
         std::ranges::all_of(name, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         name.find("--") == std::string_view::npos && name.find("..") == std::string_view::npos;
}

bool has_file_extension(const fs::path& path) {
  return std::ranges::any_of(std::array{".gguf", ".safetensors", ".json", ".bin"},
                             [&](const char* extension) { return has_extension(path, extension); });
}

std::optional<HubName> parse_short_name(std::string_view text) {
  if (text.ends_with(':')) return std::nullopt;
  std::string_view revision = take_until(text, ':');
  const bool has_revision = revision.find('@') != std::string_view::npos;
  const std::string_view repository = take_until(revision, '@');
  std::string_view second_half = repository;
  if (!is_name(take_until(second_half, '/')) || !is_name(second_half)) return std::nullopt;
  const HubName name{.repository = std::string(repository), .quant = std::string(text)};
  return has_revision ? at_revision(name, revision) : name;
}

// What follows the hub's address in a link. Nothing if `model` is not a link.
std::optional<std::string_view> after_address(std::string_view model, std::string_view endpoint) {
  if (!endpoint.empty() && model.starts_with(std::string(endpoint) + '/')) {
    return model.substr(endpoint.size() + 1);
  }
  const size_t scheme_end = model.find("://");
  const bool has_scheme = scheme_end != std::string_view::npos;
  std::string_view rest = has_scheme ? model.substr(scheme_end + 3) : model;
  if (model.starts_with("hf://")) return rest;
  std::string host = lower_case(take_until(rest, '/'));
  if (host.starts_with("www.")) host.erase(0, 4);
  if (host == "huggingface.co" || host == "hf.co") return rest;
  if (!has_scheme) return std::nullopt;
  fail("{}: not a link into the hub at {}; HF_ENDPOINT chooses another hub",
       model.substr(0, model.find('?')), endpoint);
}

// A link escapes the slashes of a revision, except at times those of a pull request's.
std::string take_revision(std::string_view& path) {
  std::string revision(take_until(path, '/'));
  if (revision == "refs") {
    for (int part = 0; part < 2; ++part) revision.append("/").append(take_until(path, '/'));
  }
  return percent_decode(revision);
}

// The hub's pages name the GGUF file that they show in the query.
std::string file_in_query(std::string_view query) {
  while (!query.empty()) {
    std::string_view value = take_until(query, '&');
    if (take_until(value, '=') == "show_file_info") return percent_decode(value);
  }
  return "";
}

// `link` is owner/repo[/VIEW/REVISION[/PATH]] if it `has_views`, else owner/repo[@REVISION][/PATH].
std::optional<HubName> parse_link(std::string_view link, bool has_views) {
  std::string_view query = take_until(link, '#');
  std::string_view path = take_until(query, '?');
  while (path.ends_with('/')) path.remove_suffix(1);
  if (path.ends_with(".git")) path.remove_suffix(4);
  if (path.starts_with("models/")) take_until(path, '/');
  const std::string_view owner = take_until(path, '/');
  if (owner == "datasets" || owner == "spaces" || owner == "collections") return std::nullopt;
  std::string repository = fmt::format("{}/{}", owner, take_until(path, '/'));
  if (repository.ends_with("@refs")) {
    for (int part = 0; part < 2; ++part) repository.append("/").append(take_until(path, '/'));
  }
  std::optional<HubName> name = parse_short_name(percent_decode(repository));
  if (!name) return std::nullopt;

  bool names_file = has_file_extension(path);
  if (!name->quant.empty() && !path.empty()) {
    name->quant += '/';
  } else if (has_views && !path.empty()) {
    constexpr std::array<std::string_view, 5> kViews = {"tree", "commit", "blob", "resolve", "raw"};
    const std::string_view view = take_until(path, '/');
    if (std::ranges::find(kViews, view) == kViews.end()) return std::nullopt;
    name = at_revision(*name, take_revision(path));
    names_file = view != "tree";
  }
  // Any file at the top but a GGUF stands for the repository's own model.
  if (!names_file || path.find('/') != std::string_view::npos ||
      lower_case(path).find(".gguf") != std::string::npos) {
    name->quant += percent_decode(path);
  }
  if (std::string file = file_in_query(query); has_extension(file, ".gguf")) {
    name->quant = std::move(file);
  }
  return has_control_character(name->quant) ? std::nullopt : name;
}

}  // namespace

std::string HubName::text() const {
  return repository + (revision == kMainBranch ? "" : '@' + revision) +
         (quant.empty() ? "" : ':' + quant);
}

std::optional<HubName> parse_hub_name(std::string_view model, std::string_view endpoint) {
  const std::optional<std::string_view> link = after_address(model, endpoint);
  if (!link) return parse_short_name(model);
  std::optional<HubName> name = parse_link(*link, !model.starts_with("hf://"));
  if (!name) {
    fail("{}: not a link to a model, or to a folder or a file of one",
         model.substr(0, model.find('?')));
  }
  return name;
}

std::optional<HubName> hub_name_unless_path(std::string_view model, std::string_view endpoint) {
  std::error_code cause;
  if (fs::exists(model, cause)) return std::nullopt;
  std::optional<HubName> name = parse_hub_name(model, endpoint);
  const bool is_bare = name && name->repository == model;
  if (!name || (is_bare && has_file_extension(model))) {
    fail("{}: {}", model, cause ? cause.message() : "no such file or folder");
  }
  const std::string_view owner = model.substr(0, model.find('/'));
  if (is_bare && fs::is_directory(owner, cause)) {
    fail("{}: no such file or folder (not taken for a hub name, as {} is a folder here)", model,
         owner);
  }
  return name;
}

HubName at_revision(HubName name, std::string_view revision) {
  constexpr size_t kMaxBytes = 200;  // it becomes a file's name
  if (revision.size() > kMaxBytes || !stays_inside(revision) || has_control_character(revision) ||
      revision.find_first_of(" :~^?*[\\") != std::string_view::npos) {
    fail("{}: \"{}\" cannot be a branch, a tag or a commit", name.repository,
         escape_url_path(revision.substr(0, kMaxBytes)));
  }
  if (name.revision != kMainBranch && name.revision != revision) {
    fail("{}: two revisions are given, {} and {}", name.repository, name.revision, revision);
  }
  name.revision = is_hash(lower_case(revision)) ? lower_case(revision) : std::string(revision);
  return name;
}

}  // namespace tacit
