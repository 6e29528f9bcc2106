#pragma once

#include <string>
#include <vector>

namespace tacit {

// What --help says of a command, as data.
struct CommandHelp {
  struct Entry {
    std::string names;  // such as "-p, --prefill"
    std::string value;  // such as "INT"; empty for a toggle or a positional argument
    std::string shown_default;
    std::string help;
  };

  std::string name;       // in full, such as "tacit gguf merge"
  std::string arguments;  // such as "[OPTIONS] MODEL"
  std::string description;
  std::vector<Entry> entries;
  std::string footer;
  std::vector<CommandHelp> subcommands;
};

// The manual page, in roff.
std::string manual_page(const CommandHelp& program);

}  // namespace tacit
