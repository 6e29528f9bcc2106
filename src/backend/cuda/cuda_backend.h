#pragma once

#include <optional>

#include "backend/cuda/attention_ops.h"
#include "backend/cuda/cache_store.h"
#include "backend/cuda/chain_graphs.h"
#include "backend/cuda/collectives.h"
#include "backend/cuda/drawer.h"
#include "backend/cuda/experts.h"
#include "backend/cuda/linear_attention.h"
#include "backend/cuda/ngram_rows.h"
#include "backend/cuda/step_graphs.h"
#include "backend/cuda/weight_store.h"

namespace tacit::cuda {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const BackendOptions& options)
      : Backend(options.parallelism, options.residency, options.dense_weights), options_(options) {}
  ~CudaBackend() override;

  std::string description() const override;
  const Matrix* declare_matrix(const Tensor& tensor, MatrixUse use) override;
  void replace_matrices(const Matrix& stack, const Tensor& tensor,
                        std::span<const int64_t> changed) override;
  const CacheStream* declare_cache_stream(int64_t heads, int64_t head_dim) override;
  Vector upload(std::span<const float> values) override;
  std::byte* allocate(int64_t bytes) override;
  int64_t weight_bytes() const override;
  std::vector<MatrixSize> matrix_sizes() const override;
  int64_t cache_bytes_per_slot() const override;
  std::vector<const CacheStream*> cache_streams() const override { return cache_.streams(); }
  ExpertCaches expert_traffic() const override;
  void swap_cached_experts() override;
  std::optional<DeviceMemory> device_memory() const override;
  void load(int64_t cache_slots, const std::function<void(double)>& progress) override;
  ResidentBytes resident_bytes() const override;
  void warm_up(StepShape limits, Pass pass) override;
  void run_step(const Step& step, Pass pass) override;
  void gather_logits(Rows logits) override { collectives_.logits().gather(logits); }
  TokenDrawer* token_drawer() override;
  DraftChains* draft_chains() override { return chains_ ? &*chains_ : nullptr; }
  void write(std::span<const std::byte> bytes, std::byte* memory) override;
  int64_t working_bytes(int64_t rows) const override;
  int64_t host_working_bytes(int64_t rows) const override;
  std::string cache_signature() const override;
  Ceilings measure_ceilings() override;
  void copy_slots(int64_t from, int64_t to, int64_t count) override;
  void export_slots(int64_t first, std::span<std::byte> out) override;
  void import_slots(int64_t first, std::span<const std::byte> in) override;

  void begin_step(const Step& step) override;
  std::span<const std::byte> read(std::span<const std::byte> memory) override;
  bool context_may_exceed(int64_t positions) const override;
  bool implements(const Op& op) const override;
  void enqueue(const Op& op) override;

  // For launch() alone.
  void run(const op::Embed& op);
  void run(const op::EmbedNgrams& op);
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
  void run(const op::SaveWindow& op);
  void run(const op::DeltaRule& op);
  void run(const op::Gate& op);
  void run(const op::MergeStreams& op);
  void run(const op::SpreadStreams& op);
  void run(const op::MatchStreams& op);
  void run(const op::FeedForward& op);
  void run(const op::Route& op);
  void run(const op::StartExperts& op);
  void run(const op::JoinExperts& op);
  void run(const op::BeginSum& op);
  void run(const op::AllReduce& op);
  void run(const op::AllGather& op);
  void run(const op::UseRows& op);
  void run(const op::AllGatherRows& op) { collectives_.start(op); }
  void run(const op::ReduceScatter& op) { collectives_.start(op); }
  void run(const op::JoinExchanges& op) { collectives_.join(op); }

  // For timing kernels by themselves.
  Context& context() { return context_; }
  AttentionOps& attention() { return attention_; }

 private:
  const CacheStream* declare_entry_stream(int64_t width) override;
  // Returns the back end for the experts that are not on the card, or null if all are.
  std::unique_ptr<HostExperts> offload_experts();
  void cache_experts_in(CardExpertCache& cache);
  void report_failure() const;  // once the card has been waited for

  // Every op goes through here. `next` is null unless the op was held back until one followed.
  void launch(const Op& op, const Op* next);
  bool next_multiplies(Rows rows) const;
  const TokenId* drawn() const { return drawer_ ? drawer_->drawn() : nullptr; }

  BackendOptions options_;
  Context context_{options_, [this](const Op& held) { launch(held, nullptr); }};
  const Op* next_ = nullptr;               // during launch()
  std::optional<op::RmsNorm> fused_norm_;  // until the Linear that follows it
  WeightStore weights_;
  LinearAttentionOps linear_attention_{context_, states()};
  CacheStore cache_{context_, options_.cache_type};
  std::vector<Memory> activations_;
  RowOps row_ops_{context_};
  Int8Choice int8_{options_};
  Products products_{context_, row_ops_, int8_};
  AttentionOps attention_{context_, row_ops_, products_};
  Collectives collectives_{context_, row_ops_, parallelism()};  // outlives the graphs
  std::unique_ptr<Uploader> uploader_;  // kept only if experts cross the bus after loading
  Experts experts_{context_, row_ops_, products_, collectives_, parallelism()};
  NgramRows ngram_rows_{context_, row_ops_, options_.threads};
  std::optional<Drawer> drawer_;
  StepGraphs graphs_{context_};
  std::optional<ChainGraphs> chains_;
  Scratch shown_{Place::kPinned};
  std::optional<Event> shown_ready_;
  int64_t longest_ = 0;  // no row sees more positions
};

}  // namespace tacit::cuda
