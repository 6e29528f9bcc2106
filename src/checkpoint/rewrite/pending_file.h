#pragma once

#include <filesystem>
#include <string_view>

namespace tacit {

// A file that gets its name only once it is whole. Until then it has none, so it vanishes however
// the process ends; on a file system without such files it has a hidden one, which the destructor
// removes. Every failure is an Error that names the file.
class PendingFile {
 public:
  explicit PendingFile(std::filesystem::path path);
  ~PendingFile();
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  void append(std::string_view bytes);

  // Waits until the disk has all of it.
  void flush();

  // Gives the file its name. Fails if the name is taken, unless `overwrite`.
  void publish(bool overwrite);

 private:
  void require(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path hidden_path_;
  bool has_hidden_name_ = false;
  int descriptor_ = -1;
};

// The folder that `file` is in, which is "." for a bare name.
std::filesystem::path containing_folder(const std::filesystem::path& file);

}  // namespace tacit
