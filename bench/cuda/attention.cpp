// Latent attention's kernels by themselves, on shuffled pages, in turns among several layers.

#include <fmt/core.h>

#include "timing.h"

namespace tacit::bench {
namespace {

constexpr int64_t kLatentDim = 576;
constexpr int64_t kRank = 512;
constexpr int64_t kContext = 32768;
constexpr int64_t kMostSequences = 8;
constexpr int kLayers = 8;

class Layers {
 public:
  explicit Layers(CacheType type)
      : backend_({.cache_type = type}), name_(type == CacheType::kFp8 ? "FP8" : "BF16") {
    for (int layer = 0; layer < kLayers; ++layer) {
      latents_.push_back(backend_.declare_cache_stream(1, kLatentDim));
      keys_.push_back(backend_.declare_cache_stream(1, 128));
    }
    backend_.load(kMostSequences * kContext, {});
    for (int layer = 0; layer < kLayers; ++layer) {
      fill_cache(backend_, *latents_[layer], kMostSequences * kContext);
      fill_cache(backend_, *keys_[layer], kMostSequences * kContext);
    }
  }

  void time_dense(int64_t heads, int64_t sequences, int64_t rows_each, int64_t context,
                  const Ceilings& ceilings) {
    const Step step = step_at_depth(sequences, context - rows_each, rows_each, kContext);
    backend_.begin_step(step);
    cuda::Context& shared = backend_.context();
    const cuda::Staged queries = shared.reserve(queries_, step.rows(), heads, kLatentDim);
    cuda::RowOps(shared).stage_part(random_rows(backend_, step.rows(), heads * kLatentDim), heads,
                                    {0, kLatentDim}, kLatentDim, queries);
    const cuda::Staged out = shared.reserve(out_, step.rows(), heads, kRank);
    const double seconds = replayed_seconds(backend_, [&] {
      for (const CacheStream* stream : latents_) {
        backend_.attention().attend_step({.heads = static_cast<int32_t>(heads),
                                          .queries = queries,
                                          .keys = cuda::on_gpu(*stream),
                                          .value_dim = kRank,
                                          .scale = 1 / 16.0F,
                                          .staged = out});
      }
    });
    report(fmt::format("{} attention, {} heads, {} x {} rows at {}", name_, heads, sequences,
                       rows_each, context),
           seconds / kLayers, static_cast<double>(sequences * context * latents_[0]->row_bytes),
           static_cast<double>(step.rows() * heads * (2 * context - rows_each + 1) *
                               (kLatentDim + kRank)) /
               2,
           ceilings);
  }

  void time_indexer(int64_t sequences, int64_t rows_each, int64_t context,
                    const Ceilings& ceilings) {
    constexpr int64_t kHeads = 32;
    constexpr int64_t kTopK = 2048;
    const Step step = step_at_depth(sequences, context - rows_each, rows_each, context);
    backend_.begin_step(step);
    const Rows queries = random_rows(backend_, step.rows(), kHeads * 128);
    const Rows weights = random_rows(backend_, step.rows(), kHeads);
    const Selection out{backend_.allocate_array<int32_t>(step.rows() * kTopK), kTopK};
    const double seconds = replayed_seconds(backend_, [&] {
      for (const CacheStream* stream : keys_) {
        backend_.enqueue(op::Select{queries, weights, stream, out});
      }
    });
    report(fmt::format("{} indexer, {} x {} rows at {}", name_, sequences, rows_each, context),
           seconds / kLayers, static_cast<double>(sequences * context * keys_[0]->row_bytes),
           static_cast<double>(step.rows() * context * queries.width), ceilings);
  }

 private:
  cuda::CudaBackend backend_;
  const char* name_;
  std::vector<const CacheStream*> latents_;
  std::vector<const CacheStream*> keys_;
  cuda::Scratch queries_;
  cuda::Scratch out_;
};

}  // namespace

void time_attention(const Ceilings& ceilings) {
  for (const CacheType type : {CacheType::kAuto, CacheType::kFp8}) {
    Layers layers(type);
    for (const int64_t heads : {8, 16, 64}) {
      for (const int64_t sequences : {int64_t{1}, kMostSequences}) {
        layers.time_dense(heads, sequences, 1, kContext, ceilings);
      }
    }
    layers.time_dense(64, 1, 1, 2048, ceilings);
    layers.time_dense(64, 1, 2048, 2048, ceilings);
    layers.time_indexer(1, 1, 4096, ceilings);
    layers.time_indexer(1, 1, kContext, ceilings);
    layers.time_indexer(1, 1, 200000, ceilings);
    layers.time_indexer(kMostSequences, 1, kContext, ceilings);
    layers.time_indexer(1, 512, kContext, ceilings);
  }
}

}  // namespace tacit::bench
