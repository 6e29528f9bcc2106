#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

// How the CUDA back end batches rows. The planner counts by the same rules, without a card.
namespace tacit {

// The sizes of recorded steps. A padding row reads no cache and chooses no expert, so wide gaps
// cost little.
inline constexpr std::array<int64_t, 12> kGraphRows = {1,  2,  4,  8,   16,  24,
                                                       32, 48, 64, 128, 192, 256};

// From so many rows on, each row's logits go only to the rank that draws from it. That takes a
// second collective, for the tokens, which lasts about as long as gathering one row.
inline constexpr int64_t kLeastSharedDraws = 3;

// The most logits that a rank receives at a time, unless one row has more.
inline constexpr int64_t kMostReceivedLogits = 8 << 20;

constexpr int64_t most_received_rows(int64_t width) {
  return std::max<int64_t>(kMostReceivedLogits / width, 1);
}

// The ranks' columns that one launch copies.
inline constexpr int64_t kCopiesInLaunch = 8;

}  // namespace tacit
