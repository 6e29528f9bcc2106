#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tacit {

inline constexpr std::string_view kMainBranch = "main";

struct HubName {
  std::string repository;             // "owner/repo"
  std::string revision{kMainBranch};  // a branch, a tag or a commit
  std::string quant;                  // or a folder or a file

  // As owner/repo[@revision][:quant].
  std::string text() const;
};

// Reads owner/repo[@revision][:quant], or a link to a repository, a folder or a file on the public
// hub or at `endpoint`. Any other link is an Error, and any other text gives nothing.
std::optional<HubName> parse_hub_name(std::string_view model, std::string_view endpoint);

// The same, but nothing for a path that exists. A mistyped path is an Error, so that it is not
// shown to the hub.
std::optional<HubName> hub_name_unless_path(std::string_view model, std::string_view endpoint);

// `name` at `revision`. An Error if that cannot be a revision, or if `name` has another one.
HubName at_revision(HubName name, std::string_view revision);

}  // namespace tacit
