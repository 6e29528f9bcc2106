#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

// Other processes, as far as proc/ shows them to this user. `root` is the folder that holds it.
namespace tacit::doctor {

struct Process {
  // Such as "pid 812 (python3)".
  std::string label() const;

  int pid = 0;
  int parent = 0;
  std::string name;  // empty if it cannot be seen
  int64_t resident_bytes = 0;
};

Process read_process(const std::filesystem::path& root, int pid);

// All but this one and its ranks, by pid.
std::vector<Process> other_processes(const std::filesystem::path& root);

// Whether it is this process or one of its ranks.
bool is_ours(const Process& process);

// Those of other_processes() that have a file open whose name `matches`, such as "socket:[4711]".
std::vector<Process> holders_of(const std::filesystem::path& root,
                                FunctionRef<bool(std::string_view file)> matches);

// The labels of the first few.
std::string list_processes(const std::vector<Process>& processes);

}  // namespace tacit::doctor
