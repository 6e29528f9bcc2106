#pragma once

#include <filesystem>
#include <string_view>

namespace tacit::test {

// A path below tests/data.
std::filesystem::path data_path(std::string_view relative);

// The conformance vectors are kept outside the repository, in the folder that TACIT_FIXTURES names.
bool have_fixtures();
std::filesystem::path fixture_path(std::string_view relative);

#define SKIP_WITHOUT_FIXTURES() \
  if (!::tacit::test::have_fixtures()) GTEST_SKIP() << "TACIT_FIXTURES names no folder"

// A new folder, removed with its contents on destruction.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Writes a file below the folder, with any missing parents, and returns its path.
  std::filesystem::path write(std::string_view relative, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

}  // namespace tacit::test
