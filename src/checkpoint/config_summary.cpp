#include "checkpoint/config_summary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

namespace tacit {

std::string summarise_mixers(const ModelConfig& config) {
  std::vector<std::string> parts;
  if (const auto& grouped = config.grouped_attention) {
    parts.push_back(fmt::format("{} heads of {}, over {} key-value heads", config.heads,
                                grouped->head_dim, grouped->kv_heads));
  }
  if (const auto& latent = config.latent_attention) {
    parts.push_back(fmt::format("{} heads over a latent of {}", config.heads, latent->kv_rank));
    if (const auto& indexer = latent->indexer) {
      parts.push_back(fmt::format("{} layers have an indexer that picks {} positions",
                                  std::ranges::count(indexer->layer_selects, true),
                                  indexer->top_k));
    }
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace tacit
