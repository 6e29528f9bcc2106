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

  void embed(const Matrix& table, int64_t first_token, Rows out) override;
  void gather_outputs(Rows in, Rows out) override;
  void rms_norm(Rows in, Vector weight, float epsilon, Rows out) override;
  void layer_norm(Rows in_out, Vector weight, Vector bias, float epsilon) override;
  void linear(Rows in, std::span<const Projection> projections) override;
  void rope(Rows in_out, const Rotation& rotation) override;
  void cache_write(Rows in, const CacheStream& stream) override;
  void select(Rows queries, Rows head_weights, const CacheStream& keys, Selection out) override;
  void grouped_attention(Rows queries, const GroupedAttention& attention, Rows out) override;
  void latent_attention(Rows queries, const LatentAttention& attention, Rows out) override;
  void feed_forward(Rows in, const GatedMlp& mlp, Rows sum) override;
  void route(Rows logits, Vector bias, const ExpertsConfig& config, Routing out) override;
  void start_experts(Rows in, const GatedMlp& experts, Routing routing) override;
  void finish_experts(Rows sum, std::span<double> exact) override;

 private:
  // out = matrix[index] * in, row by row.
  void multiply(Rows in, const Matrix& matrix, int64_t index, Rows out);

  std::vector<int32_t> visible_slots(int64_t row, Selection selection) const;
  void apply_mlp(Rows in, const GatedMlp& mlp, int64_t index, Rows out);

  struct StartedExperts {
    Rows in;
    GatedMlp experts;
    Routing routing;
  };

  bool rounds_inputs_;
  StartedExperts started_;
};

}  // namespace tacit
