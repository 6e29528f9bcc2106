#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "backend/ops.h"
#include "backend/rank_group.h"
#include "backend/residency.h"
#include "backend/token_drawer.h"
#include "backend/work.h"
#include "base/function_ref.h"
#include "checkpoint/tensor.h"

namespace tacit {

class DraftChains;

// The memory of a device that has its own.
struct DeviceMemory {
  int64_t free_bytes = 0;
  int64_t slot_bytes = 0;  // of the cache, with any padding
};

// A device: its memory, and the ops over it. Everything is declared first, then placed, then loaded
// once, and lives as long as the back end. It reports sizes and obeys, and budgets nothing itself.
class Backend : public Ops {
 public:
  Backend(Parallelism parallelism, Residency residency, std::optional<WeightType> dense_weights)
      : parallelism_(std::move(parallelism)),
        residency_(std::move(residency)),
        dense_weights_(dense_weights) {}

  // With several ranks, all must call load(), warm_up() and the ops in step. The rest is local.
  const Parallelism& parallelism() const { return parallelism_; }

  // As in BackendOptions. Whoever declares a matrix rounds it.
  std::optional<WeightType> dense_weights() const { return dense_weights_; }

  // One line for the log.
  virtual std::string description() const = 0;

  // Whether enqueue() can take `op`. It must be able to say so before load().
  virtual bool implements(const Op& op) const = 0;

  // `tensor` is [outputs][inputs], or a stack of those. Reads nothing yet.
  virtual const Matrix* declare_matrix(const Tensor& tensor, MatrixUse use) = 0;

  // Notes that a matrix only ever takes this rank's own rows of a step that the ranks share out.
  void keep_to_own_rows(const Matrix* matrix) { take_own_rows_.insert(matrix); }

  // Between steps, makes `tensor` the contents of a loaded stack. It has the same type and shape as
  // the old one, and differs from it only in the matrices that `changed` lists.
  virtual void replace_matrices(const Matrix& stack, const Tensor& tensor,
                                std::span<const int64_t> changed) = 0;

  virtual const CacheStream* declare_cache_stream(int64_t heads, int64_t head_dim) = 0;

  // Entries with no delay, in a new stream. They are not rounded to FP8, whatever the cache's type.
  Entries declare_entries(int64_t width, int64_t ratio) {
    return {declare_entry_stream(width / Entries::span_for(ratio)), ratio};
  }

  // For a KV tensor of which each rank holds only its own heads, and not a copy of the whole.
  const CacheStream* declare_split_cache_stream(int64_t own_heads, int64_t head_dim) {
    splits_cache_ = true;
    return declare_cache_stream(own_heads, head_dim);
  }
  bool splits_cache() const { return splits_cache_; }

  // Room in every sequence's recurrent state. Each rank's state is its own.
  StateTensor declare_state(int64_t values) {
    constexpr int64_t kAlignedValues = 16;
    const StateTensor tensor{states_.slot_values, values};
    states_.slot_values += round_up(values, kAlignedValues);
    return tensor;
  }

  int64_t state_bytes() const { return states_.slot_values * int64_t{sizeof(float)}; }
  const StatePool& states() const { return states_; }

  // Once, before load().
  void reserve_states(int64_t slots) {
    if (state_bytes() > 0) states_.data = allocate_array<float>(slots * states_.slot_values);
  }

  // These two act between steps, on state_bytes() bytes. The first is a read().
  std::span<const std::byte> export_state(int32_t slot) {
    return read(std::as_bytes(std::span(states_.at(slot, {}), states_.slot_values)));
  }
  void import_state(int32_t slot, std::span<const std::byte> in) {
    write(in, reinterpret_cast<std::byte*>(states_.at(slot, {})));
  }

  virtual Vector upload(std::span<const float> values) = 0;

  // Uninitialised memory for activations.
  virtual std::byte* allocate(int64_t bytes) = 0;

  // Of all the matrices, whether or not they are to be resident.
  virtual int64_t weight_bytes() const = 0;
  virtual std::vector<MatrixSize> matrix_sizes() const = 0;  // in the order of declaration

  virtual int64_t cache_bytes_per_slot() const = 0;
  virtual std::vector<const CacheStream*> cache_streams() const = 0;  // in that order too

  // Nothing if the back end uses the host's memory.
  virtual std::optional<DeviceMemory> device_memory() const { return std::nullopt; }

  // Says where load() is to put the matrices, in place of what the options said.
  void place(Residency residency) { residency_ = std::move(residency); }

  // Reads the matrices and reserves the cache. `progress`, if set, is told the fraction done.
  virtual void load(int64_t cache_slots, const std::function<void(double)>& progress) = 0;

  // What load() has taken for the matrices.
  virtual ResidentBytes resident_bytes() const { return {}; }

  virtual ExpertCaches expert_traffic() const { return {}; }

  // Between steps, lets a card that caches experts follow their use.
  virtual void swap_cached_experts() {}

  // Calls the ops of a forward pass. They must depend on nothing but the shape and the answers of
  // context_may_exceed().
  using Pass = FunctionRef<void(StepShape)>;

  // Does ahead of time what steps of `pass` up to `limits` would otherwise do on first use.
  virtual void warm_up(StepShape /*limits*/, Pass /*pass*/) {}

  // Begins `step` and enqueues a pass over it. A back end may pad the shape with rows of its own,
  // within the limits it was warmed up for, and may replay a recording in place of calling `pass`.
  virtual void run_step(const Step& step, Pass pass) {
    begin_step(step);
    pass(step.shape());
  }

  // run_step() may leave each rank with only its own columns of the logits, which is all that the
  // token drawer needs. This completes some rows of them. All ranks call it together.
  virtual void gather_logits(Rows /*logits*/) {}

  // Null if logits are as cheap to sample on the host. A back end that has one runs steps in the
  // background, and has copied a step by the time that run_step() returns.
  virtual TokenDrawer* token_drawer() { return nullptr; }

  // Null before load(), and if the host must choose and accept drafts itself.
  virtual DraftChains* draft_chains() { return nullptr; }

  // Copies from the host into the back end's memory, between steps.
  virtual void write(std::span<const std::byte> bytes, std::byte* memory) = 0;

  // An upper bound on the memory for activations and scratch, in steps of at most `rows` rows.
  virtual int64_t working_bytes(int64_t rows) const = 0;

  // The same for what a device with its own memory takes of the host's.
  virtual int64_t host_working_bytes(int64_t /*rows*/) const { return 0; }

  // Names the cache's format and the arithmetic that fills it. Back ends with the same name write
  // the same bytes for the same model and tokens.
  virtual std::string cache_signature() const = 0;

  // Throws an Error if the back end has no speed worth measuring.
  virtual Ceilings measure_ceilings() = 0;

  // These three act between steps, on adjacent slots in every stream together. Exported, the slots
  // take cache_bytes_per_slot() bytes each, one after another.
  virtual void copy_slots(int64_t from, int64_t to, int64_t count) = 0;
  virtual void export_slots(int64_t first, std::span<std::byte> out) = 0;
  virtual void import_slots(int64_t first, std::span<const std::byte> in) = 0;

  template <class T>
  T* allocate_array(int64_t count) {
    return reinterpret_cast<T*>(allocate(count * static_cast<int64_t>(sizeof(T))));
  }

  Rows allocate_rows(int64_t count, int64_t width) {
    return {allocate_array<float>(count * width), count, width, width};
  }

 protected:
  virtual const CacheStream* declare_entry_stream(int64_t width) = 0;

  const Residency& residency() const { return residency_; }

  // The most that go through a matrix in a step of `rows`.
  int64_t rows_through(const Matrix& matrix, int64_t rows) const {
    return take_own_rows_.contains(&matrix) ? RowSplit{rows, parallelism_.ranks()}.most() : rows;
  }

  // Of each declared matrix.
  std::vector<Residence> residences() const { return residency_.of(matrix_sizes()); }

 private:
  Parallelism parallelism_;
  Residency residency_;
  StatePool states_;
  std::optional<WeightType> dense_weights_;
  std::set<const Matrix*> take_own_rows_;
  bool splits_cache_ = false;
};

}  // namespace tacit
