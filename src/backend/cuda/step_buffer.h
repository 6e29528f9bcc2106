#pragma once

#include <array>
#include <optional>
#include <vector>

#include "backend/cuda/kernels/step_row.h"
#include "backend/cuda/memory.h"
#include "backend/cuda/stream.h"
#include "backend/ops.h"
#include "backend/rank_group.h"
#include "backend/state_visits.h"
#include "base/arithmetic.h"

namespace tacit::cuda {

// Rows of a step that attention and the indexer plan for together.
struct RowRun {
  int64_t first = 0;
  int64_t count = 0;
  int64_t longest = 0;    // no row sees more positions
  bool adjacent = false;  // the rows are the last `count` of those positions, in one sequence

  RowRun slice(int64_t skipped, int64_t rows) const {
    return {first + skipped, rows, adjacent ? longest - (count - skipped - rows) : longest,
            adjacent};
  }
};

// The current step: on the card for the kernels, and in outline for planning their launches.
class StepBuffer {
 public:
  explicit StepBuffer(Stream& stream) : stream_(stream) {}

  // From now on, steps go with the visits of their recurrent states.
  void plan_visits() { plans_visits_ = true; }

  // Sets aside the memory that recorded steps read.
  void reserve_fixed(int64_t rows, int64_t longest);
  bool fits_fixed(const Step& step, int64_t rows) const;

  // Enqueues a copy of the step, padded to `rows` rows. It goes to the fixed memory if it fits.
  void upload(const Step& step, int64_t rows);

  // Plans for any step within these bounds, in the fixed memory.
  void assume(RowRun run) { assume(run, fixed_.data<StepRow>()); }

  // The same for a step that a kernel will write to `rows`.
  void assume(RowRun run, const StepRow* rows);

  // The first time that a step has such a use, it enqueues a copy of those rows, so what upload()
  // was given must still exist.
  void use_rows(const op::UseRows& use, const RankGroup& group);

  const StepRow* rows() const { return shown().rows; }
  const std::vector<RowRun>& runs() const { return shown().runs; }

  // Covers all the slots that the step can see. Empty where a step is assumed.
  Range slots() const { return shown().slots; }

  bool is_assumed() const { return is_assumed_; }  // as for a graph
  bool may_be_padded() const { return is_assumed_; }

  // No fewer than there are. Where a step is assumed, each row may be one.
  int64_t sequences() const { return sequences_; }
  int64_t longest_sequence() const { return longest_sequence_; }  // in rows

 private:
  // The host fills one while the card may still be reading the other.
  struct Staging {
    Scratch memory{Place::kPinned};
    Event copied;
  };

  struct Outline {
    const StepRow* rows = nullptr;
    std::vector<RowRun> runs;
    Range slots;
  };

  // Some of the step's rows.
  struct Part {
    std::optional<Outline> outline;  // once the step has used them
    Scratch memory;
  };

  const Outline& shown() const { return shown_part_ != nullptr ? *shown_part_ : whole_; }
  Outline copy_part(const op::UseRows& use, const RankGroup& group, Scratch& memory);
  void show(Outline whole, const Step* step);

  // To `fixed` if that is not null, and else to `overflow`.
  Outline copy_to_card(const Step& step, int64_t rows, std::byte* fixed, Scratch& overflow);
  void find_visits(const Step& step);

  Stream& stream_;
  std::array<Staging, 2> staging_;
  size_t uploads_ = 0;
  Memory fixed_;
  Scratch overflow_;
  const Step* step_ = nullptr;  // null where one is assumed
  Outline whole_;
  std::array<Part, 2 * MicroBatch::kMost> parts_;  // each micro-batch, then the rank's rows of it
  const Outline* shown_part_ = nullptr;
  bool is_assumed_ = false;
  bool plans_visits_ = false;
  std::vector<StateVisit> visits_;
  std::vector<Range> sequence_visits_;  // the longest first, as it should start first
  int64_t sequences_ = 0;
  int64_t longest_sequence_ = 1;
};

}  // namespace tacit::cuda
