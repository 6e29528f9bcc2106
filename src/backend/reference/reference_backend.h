#pragma once

#include <vector>

#include "backend/create.h"
#include "backend/host_backend.h"

namespace tacit {

// The plain float32 statement of every op, which the other back ends are tested against. It reads
// weights from their files, one decoded row at a time.
//
// At Precision::kAuto it first rounds each product's input: to int8 in runs of 32 for quantised
// weights, and to BF16 for BF16 weights. That shows what the rounding alone costs.
class ReferenceBackend : public HostBackend {
 public:
  explicit ReferenceBackend(const BackendOptions& options,
                            CacheFormat cache_format = CacheFormat::kFloat32);

  std::string description() const override;
  std::string cache_signature() const override;
  Ceilings measure_ceilings() override;

  bool implements(const Op& /*op*/) const override { return true; }
  void enqueue(const Op& op) override;

  using HostBackend::run;
  void run(const op::Embed& op);
  void run(const op::Add& op);
  void run(const op::GatherOutputs& op);
  void run(const op::RmsNorm& op);
  void run(const op::LayerNorm& op);
  void run(const op::Linear& op);
  void run(const op::Rope& op);
  void run(const op::CacheWrite& op);
  void run(const op::PoolKeys& op);
  void run(const op::Select& op);
  void run(const op::SelectByBestKey& op);
  void run(const op::Compress& op);
  void run(const op::WriteEntries& op);
  void run(const op::WindowAttention& op);
  void run(const op::Gqa& op);
  void run(const op::Mla& op);
  void run(const op::Convolve& op);
  void run(const op::DeltaRule& op);
  void run(const op::Gate& op);
  void run(const op::MergeStreams& op);
  void run(const op::SpreadStreams& op);
  void run(const op::MatchStreams& op);
  void run(const op::FeedForward& op);
  void run(const op::Route& op);
  void run(const op::ExpectExperts& /*op*/) {}
  void run(const op::StartExperts& /*op*/) {}  // the join does it all
  void finish_experts(const op::JoinExperts& op, std::span<double> exact) override;

 private:
  // out = matrix[index] * in, row by row.
  void multiply(Rows in, const Matrix& matrix, int64_t index, Rows out);

  std::vector<int32_t> visible_slots(int64_t row, Selection selection, int64_t kv_head = 0) const;
  void apply_mlp(Rows in, const GatedMlp& mlp, int64_t index, Rows out);

  bool rounds_inputs_;
};

}  // namespace tacit
