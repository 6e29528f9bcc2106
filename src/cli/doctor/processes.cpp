#include "cli/doctor/processes.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "cli/doctor/kernel_files.h"

namespace tacit::doctor {

namespace fs = std::filesystem;

std::string Process::label() const {
  return name.empty() ? fmt::format("pid {}", pid) : fmt::format("pid {} ({})", pid, name);
}

Process read_process(const fs::path& root, int pid) {
  const Table status(root / "proc" / std::to_string(pid) / "status");
  return {.pid = pid,
          .parent = static_cast<int>(status.number("PPid")),
          .name = status.text("Name"),
          .resident_bytes = status.bytes("VmRSS")};
}

bool is_ours(const Process& process) {
  const bool under_mpirun = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
  return process.pid == getpid() || process.parent == (under_mpirun ? getppid() : getpid());
}

std::vector<Process> other_processes(const fs::path& root) {
  std::vector<Process> processes;
  for (const int pid : numbered_entries(root / "proc", "")) {
    processes.push_back(read_process(root, pid));
  }
  std::erase_if(processes, is_ours);
  return processes;
}

std::vector<Process> holders_of(const fs::path& root, FunctionRef<bool(std::string_view)> matches) {
  std::vector<Process> processes = other_processes(root);
  std::erase_if(processes, [&](const Process& process) {
    const auto descriptors = list_folder(root / "proc" / std::to_string(process.pid) / "fd");
    return std::ranges::none_of(descriptors, [&](const fs::path& descriptor) {
      std::error_code ignored;
      return matches(fs::read_symlink(descriptor, ignored).native());
    });
  });
  return processes;
}

std::string list_processes(const std::vector<Process>& processes) {
  constexpr size_t kMostListed = 8;
  std::string list;
  for (size_t i = 0; i < std::min(processes.size(), kMostListed); ++i) {
    list += (i > 0 ? ", " : "") + processes[i].label();
  }
  return processes.size() > kMostListed ? list + " and others" : list;
}

}  // namespace tacit::doctor
