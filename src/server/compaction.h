#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tacit {

// A handoff that takes the place of a client's history. It travels with the client, as the
// "encrypted_content" of an item or a block, so it outlives the server. Nothing is encrypted.
struct Compaction {
  std::string handoff;
  // If a reply followed at once: the user's message that it answers, or "" if none is quoted.
  std::optional<std::string> latest;
};

std::string seal(const Compaction& compaction);

// Empty unless seal() of this version made `text`.
std::optional<Compaction> unseal(std::string_view text);

}  // namespace tacit
