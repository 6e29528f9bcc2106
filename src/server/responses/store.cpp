#include "server/responses/store.h"

#include <algorithm>
#include <utility>

#include "server/served_model.h"

namespace tacit {
namespace {

size_t bytes_of(const StoredResponse& stored) {
  constexpr size_t kBytesPerId = 256;  // its two copies, and the nodes that hold them
  return stored.input.size() + stored.response.size() + stored.ids.size() * kBytesPerId;
}

}  // namespace

std::shared_ptr<ResponseStore> make_response_store() {
  return std::make_shared<ResponseStore>();
}

void ResponseStore::add(const CacheScope& key, StoredResponse response) {
  const size_t bytes = bytes_of(response);
  if (bytes > max_bytes_) return;
  response.input.shrink_to_fit();
  response.response.shrink_to_fit();
  const std::lock_guard lock(mutex_);
  while (bytes_ + bytes > max_bytes_) {
    const auto size = [](const auto& entry) { return entry.second.bytes; };
    Shelf& fullest = std::ranges::max_element(shelves_, {}, size)->second;
    erase(fullest, fullest.queue.begin());
  }
  Shelf& shelf = shelves_[key];
  const auto place = shelf.queue.insert(
      shelf.queue.end(), std::make_shared<const StoredResponse>(std::move(response)));
  for (const std::string& id : (*place)->ids) shelf.by_id.emplace(id, place);
  shelf.bytes += bytes;
  bytes_ += bytes;
}

std::shared_ptr<const StoredResponse> ResponseStore::find(const CacheScope& key,
                                                          std::string_view id) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[key];
  const auto found = shelf.by_id.find(id);
  if (found == shelf.by_id.end()) return nullptr;
  shelf.queue.splice(shelf.queue.end(), shelf.queue, found->second);
  return *found->second;
}

void ResponseStore::remove(const CacheScope& key, std::string_view id) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[key];
  if (const auto found = shelf.by_id.find(id); found != shelf.by_id.end()) {
    erase(shelf, found->second);
  }
}

void ResponseStore::erase(Shelf& shelf, Queue::iterator place) {
  const size_t bytes = bytes_of(**place);
  shelf.bytes -= bytes;
  bytes_ -= bytes;
  for (const std::string& id : (*place)->ids) shelf.by_id.erase(id);
  shelf.queue.erase(place);
}

}  // namespace tacit
