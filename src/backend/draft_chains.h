#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "backend/step.h"
#include "backend/token_drawer.h"

// Speculative decoding without the host. In a chained step, a draft model guesses a chain of tokens
// after each sequence's newest one, its root. The target verifies them, and the device accepts
// those that are the tokens which it samples.
namespace tacit {

// What a sequence needs beyond its root's row.
struct Chain {
  Draw draw;  // its key is draw_key(seed, position)
  uint64_t seed = 0;
  int32_t source = 0;  // the row of the target's last step that gave the root
  int32_t end = 0;     // no row is computed at this position or past it
};

struct Chains {
  int32_t drafts = 0;  // for each sequence; with 0, the draft model only follows the target
  std::vector<Chain> sequences;
};

// Steps of so many drafts can be run, for up to so many sequences.
struct ChainShape {
  int32_t drafts = 0;
  int64_t most_sequences = 0;
};

// Both are [sequences][1 + drafts]. Rows past a sequence's end mean nothing.
struct ChainResults {
  std::span<const TokenId> verified;  // the root, and then the drafts
  std::span<const TokenId> sampled;   // after each of those, or TokenDrawer::kNotFinite
};

// The ops of a chained step, in order. Each call has a step of its own, which the device lays out,
// and in which every row is an output. An op::AllGather, which only the logits may have, need not
// be carried out.
struct ChainPasses {
  // Once for each draft, with one row for each sequence. Returns the logits. The first pass's rows
  // lie one position before the roots, and op::GatherOutputs gives them their sources. A draft is
  // the best token.
  std::function<Rows(int64_t rows, bool first)> guess;

  // The target's pass over the roots and drafts. Returns the logits.
  std::function<Rows(int64_t rows)> verify;

  // The same rows again, each with the token that was sampled after it.
  std::function<void(int64_t rows)> follow;
};

class DraftChains {
 public:
  virtual ~DraftChains() = default;

  // Prepares steps with each of `lengths` drafts, of up to `most_rows` rows in all. It comes once,
  // after Backend::warm_up(), and is the only call that uses `passes`.
  virtual void record(std::span<const int32_t> lengths, int64_t most_rows,
                      const ChainPasses& passes) = 0;

  // Shortest first.
  virtual std::vector<ChainShape> shapes() const = 0;

  // Enqueues a step. `roots` has one row for each sequence, and pages for all that it may reach. At
  // most two calls may be unfinished. A root whose token is drawn_token(i) goes on from wherever
  // sequence i of the call before has come to, and its own position and source are not read.
  virtual void start(const Step& roots, const Chains& chains) = 0;

  // Waits for the oldest unfinished call only. Its results are valid until the next start().
  virtual ChainResults finish() = 0;
};

}  // namespace tacit
