#pragma once

#include <cstdint>
#include <optional>

namespace tacit {

// Each tier includes those before it.
enum class Defrag {
  kOff,
  kRuns,  // tier 0: pages are handed out in sorted runs, some of them ahead of need
  kMove,  // tier 1: scattered pages are moved together between steps
};

// A tree has at most 64 rows, with its root.
inline constexpr int64_t kMaxDraftNodes = 63;

struct SpeculationPolicy {
  bool fixes_size() const { return always && nodes; }

  bool always = false;           // a stream's best node is verified, even where that does not pay
  std::optional<int64_t> nodes;  // the most for one stream; with `always`, whatever they cost
  int64_t children = 4;          // of one node; 1 drafts chains
};

// The choices that change how soon a request is answered, and never the answer.
struct EnginePolicy {
  double decode_share = 0.25;  // of their speed, that streams keep during prefill; below 1
  bool prefix_caching = true;
  Defrag defrag = Defrag::kMove;
  int64_t max_queued = 2048;  // requests that wait or run
  SpeculationPolicy speculation;
};

}  // namespace tacit
