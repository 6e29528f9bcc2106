#include "base/mapping_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "base/fatal.h"
#include "base/files.h"

namespace tacit {
namespace {

class MappingWatch {
 public:
  void add(const MappedFile& file) {
    const std::scoped_lock lock(mutex_);
    read_events();  // those of an earlier mapping of the same file are not this one's
    if (events_ < 0) events_ = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    mappings_[&file] = {.watch = inotify_add_watch(events_, file.path().c_str(), IN_MODIFY)};
  }

  void remove(const MappedFile& file) {
    const std::scoped_lock lock(mutex_);
    const int watch = mappings_.extract(&file).mapped().watch;
    const auto shares_it = [&](const auto& other) { return other.second.watch == watch; };
    if (std::ranges::none_of(mappings_, shares_it)) inotify_rm_watch(events_, watch);
  }

  std::optional<std::string> find_changed(std::chrono::milliseconds staleness) {
    const std::scoped_lock lock(mutex_);
    read_events();
    const auto now = std::chrono::steady_clock::now();
    const bool is_due = now - last_look_ >= staleness;
    if (is_due) last_look_ = now;
    for (const auto& [file, mapping] : mappings_) {
      if (mapping.is_written || (is_due && has_new_stamp(*file))) return file->path().string();
    }
    return std::nullopt;
  }

  std::optional<std::string> find_holder(const void* address) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [file, mapping] : mappings_) {
      const auto start = reinterpret_cast<uintptr_t>(file->bytes().data());
      if (reinterpret_cast<uintptr_t>(address) - start < file->bytes().size()) {
        return file->path().string();
      }
    }
    return std::nullopt;
  }

 private:
  struct Mapping {
    int watch = -1;
    bool is_written = false;
  };

  static bool has_new_stamp(const MappedFile& file) {
    const std::optional<FileStamp> now = stamp_of(file.path());
    return now && now->inode == file.stamp().inode && !now->looks_like(file.stamp());
  }

  // An event of a watched file, unlike one of a folder, has no name after it.
  void read_events() {
    inotify_event event{};
    while (events_ >= 0 && read(events_, &event, sizeof event) > 0) {
      for (auto& [file, mapping] : mappings_) {
        if (mapping.watch == event.wd && (event.mask & IN_MODIFY) != 0) mapping.is_written = true;
      }
    }
  }

  std::mutex mutex_;
  std::map<const MappedFile*, Mapping> mappings_;
  int events_ = -1;
  std::chrono::steady_clock::time_point last_look_;
};

// Never destroyed, since a static may hold a mapping.
MappingWatch& mapping_watch() {
  static MappingWatch& the_watch = *new MappingWatch;
  return the_watch;
}

struct sigaction earlier_bus_action;

// The signal comes from this thread's own read of a mapping, which is never made under the locks
// that are taken here.
void on_bus_error(int number, siginfo_t* fault, void* /*context*/) {
  if (fault->si_code == BUS_ADRERR) {
    if (const std::optional<std::string> path = mapping_watch().find_holder(fault->si_addr)) {
      die(*path + " was cut short while in use, or its disk has failed");
    }
  }
  sigaction(number, &earlier_bus_action, nullptr);
  raise(number);
}

void catch_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlier_bus_action);
}

}  // namespace

void watch_mapping(const MappedFile& file) {
  static std::once_flag once;
  std::call_once(once, catch_bus_errors);
  mapping_watch().add(file);
}

void forget_mapping(const MappedFile& file) {
  mapping_watch().remove(file);
}

void die_if_mapping_changed(std::chrono::milliseconds staleness) {
  if (const std::optional<std::string> path = mapping_watch().find_changed(staleness)) {
    die(*path + " was changed while in use (to replace a model's file, rename a new one over it)");
  }
}

}  // namespace tacit
