#include "backend/dry_backend.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "backend/host_backend.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace tacit {
namespace {

// The driver's context, graphs and the kernels' fixed scratch. A real card reports its own.
constexpr int64_t kGpuReserveBytes = 1'500'000'000;

class DryBackend final : public HostBackend {
 public:
  DryBackend(const BackendOptions& options, std::optional<int64_t> gpu_bytes)
      : HostBackend(options, cache_format_for(options)), gpu_bytes_(gpu_bytes) {}

  std::string description() const override { return "a dry run"; }
  std::string cache_signature() const override { return description(); }
  Ceilings measure_ceilings() override { fail("a dry run has no speed"); }

  const Matrix* declare_matrix(const Tensor& tensor, MatrixUse use) override {
    if (use == MatrixUse::kExperts) expert_bytes_ += tensor.stored_size();
    return HostBackend::declare_matrix(tensor, use);
  }

  std::optional<DeviceMemory> device_memory() const override {
    if (!gpu_bytes_) return std::nullopt;
    return DeviceMemory{.free_bytes = std::max<int64_t>(*gpu_bytes_ - kGpuReserveBytes, 0),
                        .movable_weight_bytes = expert_bytes_,
                        .slot_bytes = cache_bytes_per_slot()};
  }

  void route(Rows logits, Vector /*bias*/, const ExpertsConfig& config, Routing out) override {
    const std::span choices(out.experts, logits.count * out.used);
    std::vector<int32_t> experts(config.count);
    std::iota(experts.begin(), experts.end(), 0);
    for (int64_t row = 0; row < logits.count; ++row) {
      std::ranges::sample(experts, choices.subspan(row * out.used).begin(), out.used, random_);
    }
    if (parallelism().places_experts()) {
      keep_busiest_rank(choices, divide_up(config.count, parallelism().ranks()));
    }
  }

  void embed(const Matrix& /*table*/, int64_t /*first_token*/, Rows /*out*/) override {}
  void gather_outputs(Rows /*in*/, Rows /*out*/) override {}
  void rms_norm(Rows /*in*/, Vector /*weight*/, float /*epsilon*/, Rows /*out*/) override {}
  void layer_norm(Rows /*rows*/, Vector /*weight*/, Vector /*bias*/, float /*epsilon*/) override {}
  void linear(Rows /*in*/, std::span<const Projection> /*projections*/) override {}
  void rope(Rows /*in_out*/, const Rotation& /*rotation*/) override {}
  void cache_write(Rows /*in*/, const CacheStream& /*stream*/) override {}
  void select(Rows /*queries*/, Rows /*head_weights*/, const CacheStream& /*keys*/,
              Selection /*out*/) override {}
  void grouped_attention(Rows /*queries*/, const GroupedAttention& /*attention*/,
                         Rows /*out*/) override {}
  void latent_attention(Rows /*queries*/, const LatentAttention& /*attention*/,
                        Rows /*out*/) override {}
  void feed_forward(Rows /*in*/, const GatedMlp& /*mlp*/, Rows /*sum*/) override {}
  void start_experts(Rows /*in*/, const GatedMlp& /*experts*/, Routing /*routing*/) override {}
  void finish_experts(Rows /*sum*/, std::span<double> /*exact*/) override {}
  void begin_sum(Rows /*sum*/) override {}
  void all_reduce(Rows /*sum*/) override {}
  void all_gather(Rows /*rows*/, std::span<const int64_t> /*bounds*/) override {}

 private:
  void keep_busiest_rank(std::span<int32_t> choices, int64_t experts_a_rank) const {
    std::vector<int64_t> loads(parallelism().ranks());
    for (const int32_t expert : choices) ++loads[expert / experts_a_rank];
    const int64_t busiest = std::ranges::max_element(loads) - loads.begin();
    for (int32_t& expert : choices) {
      expert = expert / experts_a_rank == busiest ? static_cast<int32_t>(expert % experts_a_rank)
                                                  : Routing::kNoExpert;
    }
  }

  std::optional<int64_t> gpu_bytes_;
  int64_t expert_bytes_ = 0;
  std::mt19937 random_;
};

}  // namespace

std::unique_ptr<Backend> create_dry_backend(const BackendOptions& options,
                                            std::optional<int64_t> gpu_bytes) {
  BackendOptions one_thread = options;
  one_thread.threads = 1;
  return std::make_unique<DryBackend>(one_thread, gpu_bytes);
}

}  // namespace tacit
