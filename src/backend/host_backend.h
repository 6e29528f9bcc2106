#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "backend/create.h"
#include "backend/host_collectives.h"
#include "base/buffer.h"
#include "base/thread_team.h"

namespace tacit {

// A matrix as it lies in its checkpoint.
struct HostMatrix : Matrix {
  HostMatrix(Tensor stored, MatrixUse matrix_use);

  // As Tensor::read_rows(), but from memory where the back end holds a copy.
  virtual void read_rows(int64_t first, int64_t rows, std::byte* out) const {
    tensor.read_rows(first, rows, out);
  }

  Tensor tensor;
  MatrixUse use;
  int64_t row_bytes;
};

enum class CacheFormat { kFloat32, kBf16, kFp8 };

CacheFormat cache_format_for(const BackendOptions& options);

constexpr int64_t value_bytes(CacheFormat format) {
  if (format == CacheFormat::kFp8) return 1;
  return format == CacheFormat::kBf16 ? 2 : 4;
}

// Laid out as [slabs][heads][kSlabSlots][head_dim]. So a head's adjacent slots are long streams of
// memory, and yet a pool that is little used touches few huge pages.
struct HostCacheStream : CacheStream {
  static constexpr int64_t kSlabSlots = 512;

  struct Head {
    std::byte* at(int64_t slot) const {
      return start + slot * row_bytes + (slot & -kSlabSlots) * others_bytes;
    }

    std::byte* start;
    int64_t row_bytes;
    int64_t others_bytes;  // of a slot's other heads
  };

  Head head(int64_t index) const {
    return {memory.data() + index * kSlabSlots * head_bytes, head_bytes, row_bytes - head_bytes};
  }
  std::byte* at(int64_t slot, int64_t index = 0) const { return head(index).at(slot); }

  // The values of a slot's first head, as floats.
  void decode(int64_t slot, std::span<float> out) const;

  CacheFormat format = CacheFormat::kFloat32;
  int64_t head_bytes = 0;
  Buffer memory;
};

inline const HostMatrix& on_host(const Matrix& matrix) {
  return static_cast<const HostMatrix&>(matrix);
}

inline const HostCacheStream& on_host(const CacheStream& stream) {
  return static_cast<const HostCacheStream&>(stream);
}

// The memory and threads of a back end that computes on the host.
class HostBackend : public Backend {
 public:
  const Matrix* declare_matrix(const Tensor& tensor, MatrixUse use) override;
  void replace_matrices(const Matrix& stack, const Tensor& tensor,
                        std::span<const int64_t> changed) override;
  const CacheStream* declare_cache_stream(int64_t heads, int64_t head_dim) override;
  Vector upload(std::span<const float> values) override;
  std::byte* allocate(int64_t bytes) override;
  void write(std::span<const std::byte> bytes, std::byte* memory) override;
  int64_t weight_bytes() const override;
  std::vector<MatrixSize> matrix_sizes() const override;
  int64_t cache_bytes_per_slot() const override;
  std::vector<const CacheStream*> cache_streams() const override;
  void load(int64_t cache_slots, const std::function<void(double)>& progress) override;
  int64_t working_bytes(int64_t rows) const override;

  // The part of that which depends on no model.
  static int64_t scratch_bytes(int threads);
  void copy_slots(int64_t from, int64_t to, int64_t count) override;
  void export_slots(int64_t first, std::span<std::byte> out) override;
  void import_slots(int64_t first, std::span<const std::byte> in) override;

  void begin_step(const Step& step) override;
  std::span<const std::byte> read(std::span<const std::byte> memory) override;
  bool context_may_exceed(int64_t positions) const override;

  void run(const op::EmbedNgrams& op);
  void run(const op::SaveWindow& op);
  void run(const op::JoinExperts& op);
  void run(const op::BeginSum& op) { collectives_.begin_sum(op.sum); }
  void run(const op::AllReduce& op) { collectives_.all_reduce(op.sum); }
  void run(const op::AllGather& op) { collectives_.all_gather(op.rows, op.bounds); }
  void run(const op::UseRows& op);
  void run(const op::AllGatherRows& op) { collectives_.all_gather_rows(op.own, op.all); }
  void run(const op::ReduceScatter& op) { collectives_.reduce_scatter(op); }
  void run(const op::JoinExchanges& /*op*/) {}  // they have ended where they started

  // Runs the join. Unless `exact` is empty, it leaves op.sum alone, and adds the exact_term() of
  // each weighted result to `exact`, which has the same shape.
  virtual void finish_experts(const op::JoinExperts& op, std::span<double> exact) = 0;

  int threads() const { return team_.size(); }
  ThreadTeam& team() { return team_; }

 protected:
  HostBackend(const BackendOptions& options, CacheFormat cache_format);

  const Matrix* keep(std::unique_ptr<HostMatrix> matrix);
  const CacheStream* declare_entry_stream(int64_t width) override;

  CacheFormat cache_format() const { return cache_format_; }
  const Step& step() const { return part_ ? *part_ : *step_; }

  // What finish_experts() is to be given for `sum`.
  std::span<double> exact_terms_for(Rows sum);

  // Calls body(row) for each row of `rows`, on as many threads as their size is worth.
  void for_each_row(Rows rows, FunctionRef<void(int64_t)> body);

  // The row of `in` for the token that is `back` before that of `row`: from the step, or else from
  // the window. Null before the sequence's start.
  const float* earlier_row(Rows in, const Window& window, int64_t row, int64_t back) const;

 private:
  const CacheStream* add_stream(int64_t heads, int64_t head_dim, CacheFormat format);

  // Calls body(offset, piece) for the pieces of cache that make up `bytes` bytes of exported slots.
  void for_each_exported_piece(int64_t first_slot, int64_t bytes,
                               FunctionRef<void(int64_t, std::span<std::byte>)> body);

  ThreadTeam team_;
  CacheFormat cache_format_;
  bool rounds_inputs_;
  bool sums_experts_exactly_;
  HostCollectives collectives_;
  std::vector<std::unique_ptr<HostMatrix>> matrices_;
  std::deque<HostCacheStream> cache_streams_;
  std::vector<Buffer> buffers_;
  const Step* step_ = nullptr;
  std::optional<Step> part_;  // while ops take only some of its rows
  int64_t longest_context_ = 0;
};

}  // namespace tacit
