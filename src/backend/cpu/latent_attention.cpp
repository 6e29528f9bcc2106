#include "backend/cpu/latent_attention.h"

namespace tacit::cpu {
namespace {

// A row takes 256 kB in the latent space at GLM-5's size, so rows go through it a block at a time.
constexpr int64_t kBlockRows = 48;
static_assert(kBlockRows <= kBlockInputs);

HeadRows reserve_heads(Buffer& buffer, int64_t rows, int64_t heads, int64_t width) {
  // The spare cache line keeps the rows of a column out of each other's cache sets.
  const int64_t stride = heads * width + 16;
  return HeadRows::split({buffer.reserve<float>(rows * stride), rows, heads * width, stride},
                         heads);
}

}  // namespace

void AbsorbedAttention::run(const Step& step, Rows queries, const LatentAttention& latent,
                            Rows out) {
  const int64_t heads = latent.key_up->count;
  const int64_t rank = latent.key_up->outputs;
  const int64_t nope = latent.key_up->inputs;
  const HostCacheStream& cache = on_host(*latent.latents);
  for (int64_t first = 0; first < queries.count; first += kBlockRows) {
    const int64_t rows = std::min(kBlockRows, queries.count - first);
    const HeadRows query_heads = HeadRows::split(queries.slice(first, rows), heads);
    const HeadRows absorbed = reserve_heads(absorbed_, rows, heads, rank);
    const HeadRows attended = reserve_heads(attended_, rows, heads, rank);

    products_.per_head(query_heads.columns(0, nope), *latent.key_up, absorbed);
    attention_.run(step, {.first_row = first,
                          .queries = absorbed,
                          .query_rests = query_heads.columns(nope, cache.width - rank),
                          .keys = &cache,
                          .values = &cache,
                          .scale = latent.scale,
                          .selection = latent.selection,
                          .out = attended});
    products_.per_head(attended, *latent.value_up, HeadRows::split(out.slice(first, rows), heads));
  }
}

}  // namespace tacit::cpu
