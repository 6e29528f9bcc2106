#include "engine/defragmenter.h"

#include <algorithm>

#include "engine/stopwatch.h"

namespace tacit {
namespace {

constexpr double kShareOfTime = 0.01;

// A move can make a break at each end of the stretch, so it must mend more than two. That also
// keeps two sequences from pulling the pages that they share back and forth.
constexpr int64_t kLeastBreaks = 3;

int64_t count_breaks(std::span<CachePage* const> pages) {
  int64_t breaks = 0;
  for (size_t i = 1; i < pages.size(); ++i) breaks += pages[i]->place != pages[i - 1]->place + 1;
  return breaks;
}

}  // namespace

double fragmentation(const Step& step) {
  int64_t breaks = 0;
  for (int64_t sequence = 0; sequence < step.sequences(); ++sequence) {
    for (int32_t i = step.page_offsets[sequence] + 1; i < step.page_offsets[sequence + 1]; ++i) {
      breaks += step.pages[i] != step.pages[i - 1] + 1;
    }
  }
  return breaks == 0 ? 0 : static_cast<double>(breaks) / static_cast<double>(step.pages.size());
}

int64_t gather_pages(PrefixCache& cache, std::span<const PageTable* const> tables) {
  for (const PageTable* table : tables) {
    for (std::span rest(table->pages); rest.size() >= kRunPages; rest = rest.subspan(kRunPages)) {
      const std::span<CachePage* const> stretch = rest.first(kRunPages);
      if (count_breaks(stretch) < kLeastBreaks) continue;
      std::optional<int32_t> place = cache.find_unheld_run(kRunPages);
      if (!place) return 0;
      for (CachePage* page : stretch) cache.move(*page, (*place)++);
      return kRunPages;
    }
  }
  return 0;
}

int64_t Defragmenter::run(PrefixCache& cache, std::span<const PageTable* const> tables,
                          double step_seconds) {
  const double budget = kShareOfTime * step_seconds - overdrawn_seconds_;
  const Stopwatch stopwatch;
  int64_t total = 0;
  for (int64_t moved = 1; moved > 0 && stopwatch.seconds() < budget; total += moved) {
    moved = gather_pages(cache, tables);
  }
  overdrawn_seconds_ = std::max(0.0, stopwatch.seconds() - budget);
  return total;
}

}  // namespace tacit
