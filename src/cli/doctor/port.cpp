#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <sstream>

#include "cli/doctor/checks.h"
#include "cli/doctor/kernel_files.h"
#include "cli/doctor/processes.h"

namespace tacit::doctor {
namespace {

namespace fs = std::filesystem;

struct Listener {
  std::string file;  // as its holder's descriptor names it
  std::string user;  // a number
};

std::vector<Listener> listeners_on(const fs::path& root, uint16_t port) {
  // The columns of proc/net/tcp, whose addresses read like 0100007F:1F40.
  constexpr size_t kAddress = 1, kState = 3, kUser = 7, kInode = 9;
  constexpr std::string_view kListening = "0A";
  std::vector<Listener> listeners;
  for (const char* table : {"tcp", "tcp6"}) {
    std::ifstream stream(root / "proc/net" / table);
    for (std::string line; std::getline(stream, line);) {
      std::istringstream words(line);
      const std::vector<std::string> row{std::istream_iterator<std::string>(words), {}};
      if (row.size() <= kInode || row[kState] != kListening) continue;
      if (leading_number(row[kAddress].substr(row[kAddress].find(':') + 1), 16) != port) continue;
      listeners.push_back({fmt::format("socket:[{}]", row[kInode]), row[kUser]});
    }
  }
  return listeners;
}

}  // namespace

Finding explain_port(const fs::path& root, uint16_t port, const std::string& error) {
  Finding finding{Verdict::kProblem, "port", error, "stop it, or choose another --port"};
  const std::vector<Listener> listeners = listeners_on(root, port);
  if (listeners.empty()) {
    finding.advice =
        "give --host an address of this machine, and --port one that this user may bind";
    return finding;
  }
  const std::vector<Process> holders = holders_of(root, [&](std::string_view file) {
    return std::ranges::count(listeners, file, &Listener::file) > 0;
  });
  if (holders.empty()) {
    finding.text += fmt::format("; a process of user {} holds the port", listeners.front().user);
    finding.advice = "run tacit doctor as root to see which, or choose another --port";
  } else {
    finding.text += fmt::format("; {} holds the port", list_processes(holders));
  }
  return finding;
}

}  // namespace tacit::doctor
