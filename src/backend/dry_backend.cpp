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

class DryBackend : public HostBackend {
 public:
  DryBackend(const BackendOptions& options, std::optional<int64_t> gpu_bytes)
      : HostBackend(options, cache_format_for(options)), gpu_bytes_(gpu_bytes) {}

  std::string description() const override { return "a dry run"; }
  std::string cache_signature() const override { return description(); }
  Ceilings measure_ceilings() override { fail("a dry run has no speed"); }

  std::optional<DeviceMemory> device_memory() const override {
    if (!gpu_bytes_) return std::nullopt;
    return DeviceMemory{.free_bytes = std::max<int64_t>(*gpu_bytes_ - kGpuReserveBytes, 0),
                        .slot_bytes = cache_bytes_per_slot()};
  }

  bool implements(const Op& /*op*/) const override { return true; }

  void enqueue(const Op& op) override {
    if (const auto* route = std::get_if<op::Route>(&op)) route_at_random(*route);
  }

  void finish_experts(const op::JoinExperts& /*op*/, std::span<double> /*exact*/) override {}

 private:
  void route_at_random(const op::Route& op) {
    const auto& [logits, bias, config, out, by_token] = op;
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
  std::mt19937 random_;
};

class ForwardingBackend final : public DryBackend {
 public:
  ForwardingBackend(Ops& ops, const BackendOptions& options)
      : DryBackend(options, std::nullopt), ops_(ops) {}

  void begin_step(const Step& step) override { ops_.begin_step(step); }
  void enqueue(const Op& op) override { ops_.enqueue(op); }
  bool context_may_exceed(int64_t positions) const override {
    return ops_.context_may_exceed(positions);
  }

 private:
  Ops& ops_;
};

BackendOptions with_one_thread(BackendOptions options) {
  options.threads = 1;
  return options;
}

}  // namespace

std::unique_ptr<Backend> create_dry_backend(const BackendOptions& options,
                                            std::optional<int64_t> gpu_bytes) {
  return std::make_unique<DryBackend>(with_one_thread(options), gpu_bytes);
}

std::unique_ptr<Backend> create_dry_backend_over(Ops& ops, const BackendOptions& options) {
  return std::make_unique<ForwardingBackend>(ops, with_one_thread(options));
}

}  // namespace tacit
