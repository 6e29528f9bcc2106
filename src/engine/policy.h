#pragma once

#include <cstdint>

namespace tacit {

// Each tier includes those before it.
enum class Defrag {
  kOff,
  kRuns,  // tier 0: pages are handed out in sorted runs, some of them ahead of need
  kMove,  // tier 1: scattered pages are moved together between steps
};

// The choices that change how soon a request is answered, and never the answer.
struct EnginePolicy {
  double decode_share = 0.25;  // of their speed, that streams keep during prefill; below 1
  bool prefix_caching = true;
  Defrag defrag = Defrag::kMove;
  int64_t max_queued = 2048;  // requests that wait or run
};

}  // namespace tacit
