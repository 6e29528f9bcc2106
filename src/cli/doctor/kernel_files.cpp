#include "cli/doctor/kernel_files.h"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "chat/white_space.h"

namespace tacit::doctor {

namespace fs = std::filesystem;

std::string first_line(const fs::path& file) {
  std::ifstream stream(file);
  std::string line;
  std::getline(stream, line);
  return line;
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

std::vector<int> numbered_entries(const fs::path& folder, std::string_view prefix) {
  std::vector<int> numbers;
  for (const fs::path& entry : list_folder(folder)) {
    const std::string name = entry.filename().string();
    if (!name.starts_with(prefix)) continue;
    if (const std::optional number = leading_number(name.substr(prefix.size()))) {
      numbers.push_back(static_cast<int>(*number));
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::optional<int64_t> leading_number(std::string_view text, int base) {
  int64_t number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

Table::Table(const fs::path& file) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    const size_t colon = line.find(':');
    if (colon == std::string::npos) continue;
    const std::string words = line.substr(0, colon);
    values_.emplace(words.substr(words.rfind(' ') + 1),
                    trimmed(std::string_view(line).substr(colon + 1)));
  }
}

std::string Table::text(const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? "" : found->second;
}

}  // namespace tacit::doctor
