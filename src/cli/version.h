#pragma once

// cmake/Version.cmake writes the definitions.
namespace tacit {

extern const char* const kVersion;      // such as "0.1.0"
extern const char* const kCommit;       // ends in "-dirty" if the tree has changes; or "unknown"
extern const char* const kCudaTargets;  // such as "sm_80 sm_90 compute_90", or "none"

}  // namespace tacit
