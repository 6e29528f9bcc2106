#pragma once

#include <optional>

#include "backend/cpu/feed_forward.h"
#include "backend/cpu/indexer.h"
#include "backend/cpu/latent_attention.h"
#include "backend/cpu/weight_store.h"
#include "backend/create.h"
#include "backend/reference/reference_backend.h"

namespace tacit::cpu {

// The fast CPU back end. Ops that take no measurable time keep their reference form.
class CpuBackend final : public ReferenceBackend {
 public:
  CpuBackend(const Kernels& kernels, const BackendOptions& options);

  std::string description() const override;
  std::string cache_signature() const override;
  Ceilings measure_ceilings() override;
  const Matrix* declare_matrix(const Tensor& tensor, MatrixUse use) override;
  void replace_matrices(const Matrix& stack, const Tensor& tensor,
                        std::span<const int64_t> changed) override;
  void load(int64_t cache_slots, const std::function<void(double)>& progress) override;

  void embed(const Matrix& table, int64_t first_token, Rows out) override;
  void rms_norm(Rows in, Vector weight, float epsilon, Rows out) override;
  void linear(Rows in, std::span<const Projection> projections) override;
  void cache_write(Rows in, const CacheStream& stream) override;
  void select(Rows queries, Rows head_weights, const CacheStream& keys, Selection out) override;
  void grouped_attention(Rows queries, const GroupedAttention& attention, Rows out) override;
  void latent_attention(Rows queries, const LatentAttention& attention, Rows out) override;
  void feed_forward(Rows in, const GatedMlp& mlp, Rows sum) override;
  void start_experts(Rows in, const GatedMlp& experts, Routing routing) override;
  void finish_experts(Rows sum, std::span<double> exact) override;

 private:
  Context context_;
  std::optional<int64_t> weight_memory_bytes_;
  WeightStore weights_;
  PerThread<Buffer> embedding_rows_{context_.team};
  Products products_{context_};
  FeedForward dense_{context_};
  FeedForward experts_{context_};
  Attention attention_{context_};
  AbsorbedAttention absorbed_attention_{products_, attention_};
  Indexer indexer_{context_};
};

}  // namespace tacit::cpu
