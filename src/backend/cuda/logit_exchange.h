#pragma once

#include <span>
#include <vector>

#include "backend/cuda/communicator.h"
#include "backend/cuda/context.h"
#include "backend/cuda/kernels/draw.h"
#include "base/function_ref.h"

namespace tacit::cuda {

// Each rank computes some columns of the logits. This sends no more of them than a draw or the host
// needs. All ranks make the same calls, and get the tokens that one card would draw.
class LogitExchange {
 public:
  LogitExchange(Context& context, const RankGroup& group) : context_(context), group_(group) {}

  // Before any other call, if there are several ranks.
  void use(Communicator& communicator) { communicator_ = &communicator; }

  void all_gather(const op::AllGather& op);

  // Enqueues `pass` without its op::AllGather. The calls below work on the logits of the last such
  // pass, and allocate nothing.
  void leave_sharded(FunctionRef<void()> pass);

  // In place of leave_sharded(), for a pass that it has seen recorded.
  void note_replay() { whole_rows_ = shards_.bounds.empty() ? kAllRows : 0; }

  // Completes some of the rows on every rank.
  void gather(Rows some);

  // `drawing.tokens` must have room_for() the rows.
  void draw(const Drawing& drawing);

  // The same for draws that are all greedy. The ranks exchange only their best tokens.
  void draw_best(const Drawing& drawing);

  int64_t room_for(int64_t rows) const { return round_up(rows, group_.size()); }

  bool is_sharded(Rows logits) const { return whole_rows_ < logits.count; }

 private:
  static constexpr int64_t kAllRows = INT64_MAX;

  // How the ranks share a vocabulary.
  struct Shards {
    Shards() = default;
    explicit Shards(std::span<const int64_t> rank_bounds);

    Rows columns(int rank, Rows logits) const;
    Rows piece(int rank, float* pieces, int64_t rows) const;  // of [ranks][rows][widest]

    std::vector<int64_t> bounds;  // as op::AllGather's
    int64_t widest = 0;
    int64_t most_rows = 0;  // that a rank receives at a time
  };

  void reserve(int64_t rows);
  void gather_now(Rows rows, const Shards& shards);
  void unpack(float* pieces, Rows logits, const Shards& shards);
  void draw_own_rows(Rows logits, const Draw* draws, TokenId* tokens);
  void suppose_tokens(TokenId* tokens, int64_t rows);
  void show_tokens(const Drawing& drawing);

  Context& context_;
  const RankGroup& group_;
  Communicator* communicator_ = nullptr;
  Shards shards_;  // of the logits that are left sharded; a draft model's may differ
  bool leaves_sharded_ = false;
  int64_t whole_rows_ = kAllRows;  // the most that have been gathered together
  Scratch sent_;
  Scratch received_;
  Scratch candidates_;
  Scratch supposed_tokens_{Place::kPinned};
};

}  // namespace tacit::cuda
