#pragma once

#include "backend/cuda/context.h"
#include "base/arithmetic.h"

namespace tacit::cuda {

// The ops that become row instructions, and the BF16 copies of activations that products read.
// The latest copy is reused for as long as its source is unchanged.
class RowOps {
 public:
  explicit RowOps(Context& context) : context_(context) {}

  void copy(Rows in, Rows out);
  void clear(Rows out);
  void move(Rows from, Rows to);  // and clears `from`
  void add_staged(Rows in, const Staged& added, Rows out);
  void sum_over_peers(Rows base, const PeerSum& peers, Rows part_and_sum);
  void gather(Rows in, Rows out);
  void rms_norm(const op::RmsNorm& norm, bool feeds_matmul);  // and writes the copy, if so
  void layer_norm(Rows in_out, Vector weight, Vector bias, float epsilon);
  void rope(Rows in_out, const Rotation& rotation);
  void cache_write(Rows in, const CacheRows& cache);
  void write_entries(Rows in, const CacheRows& cache,
                     const Entries& entries);          // as entry_rows() gives it
  void gate(const op::Gate& gate, bool feeds_matmul);  // like rms_norm()
  void merge_streams(const op::MergeStreams& merge);
  void spread_streams(const op::SpreadStreams& spread);

  // `in` as a product reads it. Valid until the next stage() or will_stage().
  Staged stage(Rows in);

  // The same for the first `width` values of each head.
  Staged stage(Rows in, int64_t heads, int64_t width);

  // Writes some values of each head to `to`, and then zeros up to `padded_width`.
  void stage_part(Rows in, int64_t heads, Range values, int64_t padded_width, const Staged& to);

  // Where a kernel that is about to write all of `rows` should write their copy too. May be null.
  Staged will_stage(Rows rows);

  // Retires the copy if `rows` overlap its source. The dispatcher calls it for every output.
  void will_change(Rows rows);
  void forget() { staged_source_ = {}; }

 private:
  void add(const RowInstruction& instruction, Rows in, Rows out);

  Context& context_;
  Scratch staging_;
  Rows staged_source_;
  Staged staged_;
};

}  // namespace tacit::cuda
