#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "base/files.h"

namespace tacit::terminal {

// $XDG_STATE_HOME/tacit, or its default. It may not exist.
std::filesystem::path state_folder();

// Where one chat's files go. It never overwrites what it has not written or resumed.
class Store {
 public:
  struct Resumed {
    std::filesystem::path path;
    std::optional<FileStamp> stamp;  // from before it was read
  };

  // The conversation goes to `chosen`, or else `resumed`, or else a new file in the state folder.
  // Throws an Error if `chosen` is some other file that exists.
  Store(const std::optional<std::filesystem::path>& chosen, const std::optional<Resumed>& resumed);

  const std::filesystem::path& path() const { return path_; }
  bool has_saved() const { return has_saved_; }

  // Throws an Error if the file cannot be written, or has been changed by someone else.
  void save(std::string_view conversation);

  // From now on, saves to a new file in the state folder.
  void move_aside();

  // Beside the conversation. Returns the new file's path.
  std::filesystem::path save_handoff(std::string_view handoff) const;

 private:
  std::filesystem::path path_;
  std::optional<FileStamp> stamp_;  // of the file as this left it
  bool has_saved_ = false;
};

}  // namespace tacit::terminal
