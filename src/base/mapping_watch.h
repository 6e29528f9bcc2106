#pragma once

#include <chrono>

// A mapping shows whatever is written to its file later. Nothing that was computed from it can then
// be trusted, so the process ends through die(), with the file's name. A file that is renamed,
// replaced by a rename or deleted keeps its contents, and is no cause. Safe to use from several
// threads at once.
namespace tacit {

class MappedFile;

// For MappedFile. In between, a read that the system cannot serve calls die() in place of SIGBUS.
void watch_mapping(const MappedFile& file);
void forget_mapping(const MappedFile& file);

// For checks around every step, which would otherwise cost a system call for each file.
inline constexpr std::chrono::milliseconds kStalenessInSteps{50};

// The system reports this host's write() and truncate() as they end. Other writes show only in each
// file's size and time, which are not looked at again if that was done within `staleness`.
void die_if_mapping_changed(std::chrono::milliseconds staleness = {});

}  // namespace tacit
