#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Readers of proc/ and sys/, where anything may be missing, forbidden or gone a moment later. What
// cannot be read is empty.
namespace tacit::doctor {

std::string first_line(const std::filesystem::path& file);

// The entries of a folder.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

// N of each entry that is named `prefix` and N, in order.
std::vector<int> numbered_entries(const std::filesystem::path& folder, std::string_view prefix);

// The number that `text` starts with.
std::optional<int64_t> leading_number(std::string_view text, int base = 10);

// A file of lines such as "MemTotal:  16 kB", or "Node 0 MemTotal:  16 kB".
class Table {
 public:
  explicit Table(const std::filesystem::path& file);

  std::string text(const std::string& key) const;
  int64_t number(const std::string& key) const { return leading_number(text(key)).value_or(0); }
  int64_t bytes(const std::string& key) const { return number(key) * 1024; }

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace tacit::doctor
