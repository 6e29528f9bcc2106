#include "engine/prefix_cache.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

namespace tacit {
namespace {

std::span<const TokenId> page_of(std::span<const TokenId> tokens, int64_t index) {
  const std::span<const TokenId> rest = tokens.subspan(index * kPageSlots);
  return rest.first(std::min<size_t>(rest.size(), kPageSlots));
}

std::span<CachePage* const> full_pages(const PageTable& table) {
  return std::span(table.pages).first(table.size / kPageSlots);
}

}  // namespace

PrefixCache::PrefixCache(int64_t pages, const EnginePolicy& policy, CacheMemory& memory)
    : pages_(pages), policy_(policy), memory_(memory), allocator_(pages), tally_(pages) {}

PageTable PrefixCache::find(const CacheScope& scope, std::span<const TokenId> tokens) const {
  PageTable prefix{.scope = scope};
  for (int64_t index = 0; prefix.size == index * kPageSlots; ++index) {
    const auto [page, common] = tree_.closest(prefix.parent_of(index), page_of(tokens, index));
    if (page == nullptr) break;
    prefix.pages.push_back(page);
    prefix.size += common;
  }
  return prefix;
}

// Only the full pages that others hold come at no cost.
int64_t PrefixCache::pages_lacking(const PageTable& prefix, std::span<const TokenId> tokens) const {
  const int64_t shared = std::ranges::count_if(
      full_pages(prefix), [](const CachePage* page) { return page->holders > 0; });
  return pages_for(std::ssize(tokens)) - shared - available_pages();
}

std::optional<int64_t> PrefixCache::tables_in_the_way(
    const PageTable& prefix, std::span<const TokenId> tokens,
    std::span<const PageTable* const> tables) const {
  const std::span<CachePage* const> kept = full_pages(prefix);
  std::unordered_map<const CachePage*, int32_t> given_up;
  int64_t count = 0;
  for (int64_t lacking = pages_lacking(prefix, tokens); lacking > 0; ++count) {
    if (count == std::ssize(tables)) return std::nullopt;
    const std::vector<CachePage*>& pages = tables[count]->pages;
    for (auto page = std::ranges::mismatch(pages, kept).in1; page != pages.end(); ++page) {
      if ((*page)->holders == 1 || ++given_up[*page] == (*page)->holders) --lacking;
    }
  }
  return count;
}

std::optional<PageTable> PrefixCache::open(PageTable prefix, std::span<const TokenId> tokens,
                                           int64_t spare) {
  if (pages_lacking(prefix, tokens) > 0) return std::nullopt;

  // A page that matches in part is copied, unless it is idle and ends where the match does.
  PageTable table = std::move(prefix);
  const int64_t part = table.size % kPageSlots;
  std::optional<CachePage> source;
  if (part > 0 && (table.pages.back()->holders > 0 || table.pages.back()->size > part)) {
    source = *table.pages.back();
    table.pages.pop_back();
    table.size -= part;
  }
  const int64_t missing = pages_for(std::ssize(tokens)) - std::ssize(table.pages);
  for (CachePage* page : table.pages) hold(*page);
  grow(table, std::min(missing + spare, available_pages()));
  if (source) {
    // Growing may have evicted the source, but nothing has been written over its slots.
    CachePage& copy = *table.pages[table.size / kPageSlots];
    if (copy.place != source->place) {
      memory_.copy_slots(source->first_slot(), copy.first_slot(), part);
    }
    commit(table, tokens.first(table.size + part), false);
    copy.proven = source->proven;
  }
  return table;
}

void PrefixCache::grow(PageTable& table, int64_t count) {
  if (policy_.defrag == Defrag::kOff) {
    for (int64_t i = 0; i < count; ++i) append_pages(table, 1, std::nullopt);
  } else {
    append_pages(table, count,
                 table.pages.empty() ? std::nullopt : std::optional(table.pages.back()->place));
  }
}

void PrefixCache::shrink(PageTable& table, int64_t count) {
  for (; std::ssize(table.pages) > count; table.pages.pop_back()) {
    CachePage& page = *table.pages.back();
    if (worth_keeping(page)) {
      let_go(page);
    } else {
      destroy(page);
    }
  }
  table.size = std::min(table.size, count * kPageSlots);
  table.proven_pages = std::min(table.proven_pages, count);
}

void PrefixCache::commit(PageTable& table, std::span<const TokenId> tokens, bool proven) {
  const int64_t first = table.size / kPageSlots;
  const int64_t end = pages_for(std::ssize(tokens));
  const int64_t first_marked = proven ? std::min(first, table.proven_pages) : first;
  for (int64_t index = first_marked; index < end; ++index) table.pages[index]->proven = proven;
  table.proven_pages = proven ? end : std::min(first, table.proven_pages);
  for (int64_t index = first; index < end; ++index) fill_page(table, index, page_of(tokens, index));
  table.size = std::ssize(tokens);
}

// The pages below the cut cannot be found any more, and are evicted in their turn.
void PrefixCache::forget_unproven(const PageTable& table) {
  const auto suspect = std::ranges::find(table.pages, false, &CachePage::proven);
  if (suspect == table.pages.end()) return;
  CachePage& page = **suspect;
  tree_.erase(page);
  // Its first entries may have been copied from a sibling.
  CachePage* sibling = tree_.closest(page.parent, page.run()).node;
  if (sibling != nullptr && !sibling->proven) tree_.erase(*sibling);
}

std::optional<int32_t> PrefixCache::find_unheld_run(int64_t count) {
  if (const std::optional<int32_t> free = allocator_.find_run(count)) return free;
  constexpr int kPlacesSearched = 1024;
  int32_t length = 0;
  for (int searched = 0; searched < kPlacesSearched; ++searched) {
    if (search_start_ == pages_) search_start_ = length = 0;
    const CachePage* page = page_at(search_start_++);
    length = page != nullptr && page->holders > 0 ? 0 : length + 1;
    if (length == count) return search_start_ - length;
  }
  return std::nullopt;
}

// The whole page is copied, as a step in flight may be writing any slot that is not filled.
void PrefixCache::move(CachePage& page, int32_t place) {
  const int32_t vacated = page.place;
  const int64_t from = page.first_slot();
  const int64_t to = int64_t{place} * kPageSlots;
  tally(page, -1);
  if (CachePage* other = page_at(place)) {
    tally(*other, -1);
    displaced_.resize(other->size * memory_.slot_bytes());
    memory_.export_slots(to, displaced_);
    memory_.copy_slots(from, to, kPageSlots);
    memory_.import_slots(from, displaced_);
    settle(*other, vacated);
  } else {
    memory_.copy_slots(from, to, kPageSlots);
    allocator_.take_page(place);
    allocator_.give_back(vacated);
    by_place_[vacated] = nullptr;
  }
  settle(page, place);
}

bool PrefixCache::audit(std::span<const PageTable* const> tables) const {
  std::map<const CachePage*, int32_t> holders;
  bool sound = true;
  for (const PageTable* table : tables) {
    for (int64_t index = 0; index < std::ssize(table->pages); ++index) {
      const CachePage& page = *table->pages[index];
      ++holders[&page];
      sound &= page.size == std::clamp<int64_t>(table->size - index * kPageSlots, 0, kPageSlots);
      sound &= page.size == 0 || page.parent == table->parent_of(index);
      sound &= page.size == kPageSlots || page.holders == 1;
    }
  }
  std::vector<int32_t> places;
  std::set<uint64_t> evicted_earlier;
  PoolTally recount(pages_);
  for (const std::list<CachePage>* list : {&idle_, &held_}) {
    for (const CachePage& page : *list) {
      sound &= page.holders == holders[&page] && (page.holders == 0) == (list == &idle_);
      sound &= page_at(page.place) == &page && !evicted_earlier.contains(page.parent.page);
      if (list == &idle_) evicted_earlier.insert(page.id);
      places.push_back(page.place);
      recount.add(page.place, {.held = list == &held_, .idle = list == &idle_});
    }
  }
  return sound && recount.map() == map() && allocator_.accounts_for(std::move(places));
}

CachePage& PrefixCache::create(int32_t place) {
  CachePage& page = held_.emplace_back(CachePage{.id = ++last_id_, .holders = 1});
  page.self = std::prev(held_.end());
  settle(page, place);
  return page;
}

void PrefixCache::destroy(CachePage& page) {
  tree_.erase(page);
  tally(page, -1);
  allocator_.give_back(page.place);
  by_place_[page.place] = nullptr;
  (page.holders > 0 ? held_ : idle_).erase(page.self);
}

void PrefixCache::hold(CachePage& page) {
  if (page.holders++ > 0) return;
  held_.splice(held_.end(), idle_, page.self);
  tally_.add(page.place, {.held = 1, .idle = -1});
}

void PrefixCache::let_go(CachePage& page) {
  if (--page.holders > 0) return;
  idle_.splice(idle_.end(), held_, page.self);
  tally_.add(page.place, {.held = -1, .idle = 1});
}

// A page that is not full may only repeat the start of a sibling, which then counts as used.
bool PrefixCache::worth_keeping(CachePage& page) {
  if (page.size == kPageSlots) return policy_.prefix_caching;
  if (!tree_.erase(page)) return false;
  const auto [sibling, common] = tree_.closest(page.parent, page.run());
  if (common < page.size || (page.proven && !sibling->proven)) {
    tree_.insert(page);
    return true;
  }
  hold(*sibling);
  let_go(*sibling);
  return false;
}

// Two sequences can compute the same page. The second to fill it takes the first one's instead, so
// that a prefix has one path.
void PrefixCache::fill_page(PageTable& table, int64_t index, std::span<const TokenId> run) {
  CachePage& page = *table.pages[index];
  tree_.erase(page);
  page.parent = table.parent_of(index);
  page.size = static_cast<int32_t>(run.size());
  std::ranges::copy(run, page.tokens.begin());
  if (!policy_.prefix_caching) return;

  const auto [twin, common] = tree_.closest(page.parent, run);
  if (common < kPageSlots) return tree_.insert(page);
  hold(*twin);
  destroy(page);
  table.pages[index] = twin;
  if (!twin->proven) table.proven_pages = std::min(table.proven_pages, index);
}

void PrefixCache::append_pages(PageTable& table, int64_t count, std::optional<int32_t> after) {
  while (free_pages() < count) destroy(idle_.front());
  for (const int32_t place : allocator_.take(count, after)) table.pages.push_back(&create(place));
}

void PrefixCache::settle(CachePage& page, int32_t place) {
  if (place >= std::ssize(by_place_)) by_place_.resize(place + 1);
  by_place_[place] = &page;
  page.place = place;
  tally(page, 1);
}

// Enters the page in the map at its place, or with -1 takes it out.
void PrefixCache::tally(const CachePage& page, int32_t change) {
  tally_.add(page.place,
             page.holders > 0 ? PoolMap::Cell{.held = change} : PoolMap::Cell{.idle = change});
}

CachePage* PrefixCache::page_at(int32_t place) const {
  return place < std::ssize(by_place_) ? by_place_[place] : nullptr;
}

}  // namespace tacit
