#pragma once

#include "backend/cpu/best_key_indexer.h"
#include "backend/cpu/delta_rule.h"
#include "backend/cpu/expert_cache.h"
#include "backend/cpu/expert_layer.h"
#include "backend/cpu/feed_forward.h"
#include "backend/cpu/indexer.h"
#include "backend/cpu/latent_attention.h"
#include "backend/cpu/weight_store.h"
#include "backend/cpu/window_attention.h"
#include "backend/create.h"
#include "backend/reference/reference_backend.h"

namespace tacit::cpu {

// The fast CPU back end. Its overloads of run() hide the reference's, so it refuses any op that is
// not listed here.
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
  ResidentBytes resident_bytes() const override { return {.ram = weights_.bytes()}; }
  ExpertCaches expert_traffic() const override { return {.ram = expert_cache_.traffic()}; }

  bool implements(const Op& op) const override;
  void begin_step(const Step& step) override;
  void enqueue(const Op& op) override;
  std::span<const std::byte> read(std::span<const std::byte> memory) override;
  bool reads_experts_ahead() const override { return expert_cache_.is_in_use(); }

  using HostBackend::run;
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): so no op is inherited unseen
  void run(const op::Embed& op);
  void run(const op::RmsNorm& op);
  void run(const op::Linear& op);
  void run(const op::CacheWrite& op);
  void run(const op::Select& op) { indexer_.select(step(), op); }
  void run(const op::SelectByBestKey& op) { best_key_indexer_.select(step(), op); }
  void run(const op::WriteEntries& op);
  void run(const op::WindowAttention& op) { window_attention_.run(step(), states(), op); }
  void run(const op::Gqa& op);
  void run(const op::Mla& op);
  void run(const op::Convolve& op);
  void run(const op::DeltaRule& op) { delta_rule_.run(step(), states(), op); }
  void run(const op::Gate& op);
  void run(const op::MergeStreams& op);
  void run(const op::SpreadStreams& op);
  void run(const op::FeedForward& op);
  void run(const op::ExpectExperts& op);
  void run(const op::StartExperts& op);
  void finish_experts(const op::JoinExperts& op, std::span<double> exact) override;

  // These take no measurable time, so they keep their reference form.
  void run(const op::Add& op) { ReferenceBackend::run(op); }
  void run(const op::Compress& op) { ReferenceBackend::run(op); }
  void run(const op::MatchStreams& op) { ReferenceBackend::run(op); }
  void run(const op::GatherOutputs& op) { ReferenceBackend::run(op); }
  void run(const op::LayerNorm& op) { ReferenceBackend::run(op); }
  void run(const op::PoolKeys& op) { ReferenceBackend::run(op); }
  void run(const op::Rope& op) { ReferenceBackend::run(op); }
  void run(const op::Route& op) { ReferenceBackend::run(op); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  std::string precision_suffix() const;
  void run_held_ops();
  void run_layer(const ExpertLayer& layer);

  Context context_;
  WeightStore weights_;
  ExpertCache expert_cache_{context_.team};
  ExpertLayerMatcher matcher_;
  PerThread<Buffer> embedding_rows_{context_.team};
  Products products_{context_};
  FeedForward dense_{context_};
  FeedForward experts_{context_};
  Attention attention_{context_};
  AbsorbedAttention absorbed_attention_{products_, attention_};
  Indexer indexer_{context_};
  BestKeyIndexer best_key_indexer_{context_};
  WindowAttention window_attention_{context_, attention_};
  DeltaRule delta_rule_{context_};
};

}  // namespace tacit::cpu
