#include "support/files.h"

#include <cstdlib>
#include <fstream>
#include <string>

#include "base/error.h"

namespace tacit::test {

namespace fs = std::filesystem;

fs::path data_path(std::string_view relative) {
  // A program that is carried to another machine is told where the checkout is there.
  const char* folder = std::getenv("TACIT_TEST_DATA");
  return fs::path(folder != nullptr ? folder : TACIT_TEST_DATA) / relative;
}

fs::path fixture_path(std::string_view relative) {
  const char* folder = std::getenv("TACIT_FIXTURES");
  return folder != nullptr && *folder != '\0' ? fs::path(folder) / relative : fs::path();
}

bool have_fixtures() {
  return fs::is_directory(fixture_path("."));
}

TempDir::TempDir() {
  std::string pattern = fs::temp_directory_path() / "tacit-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot create {}: {}", pattern, errno_text());
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(std::string_view relative, std::string_view contents) const {
  fs::path file = path_ / relative;
  fs::create_directories(file.parent_path());
  std::ofstream stream(file, std::ios::binary);
  if (!(stream << contents << std::flush)) fail("cannot write {}", file.string());
  return file;
}

}  // namespace tacit::test
