#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/cache_scope.h"

namespace tacit {

struct StoredResponse {
  std::vector<std::string> ids;  // its own, and then those of its output items
  std::string input;             // a JSON array of every item that came before its output
  std::string response;          // the JSON that answered the request
};

// The responses that a later request may go on from, in memory. Each is found only with the API key
// that made it. When they outgrow the bound, the key that holds the most loses the one that it has
// not used for longest. Safe to use from several threads at once.
class ResponseStore {
 public:
  static constexpr size_t kDefaultBytes = size_t{128} << 20;

  explicit ResponseStore(size_t max_bytes = kDefaultBytes) : max_bytes_(max_bytes) {}

  // Does not keep one that is larger than the bound.
  void add(const CacheScope& key, StoredResponse response);

  // By any of its ids. Null if there is none.
  std::shared_ptr<const StoredResponse> find(const CacheScope& key, std::string_view id);

  void remove(const CacheScope& key, std::string_view id);

 private:
  using Queue = std::list<std::shared_ptr<const StoredResponse>>;  // least recently used first

  struct Shelf {
    Queue queue;
    std::map<std::string, Queue::iterator, std::less<>> by_id;
    size_t bytes = 0;
  };

  void erase(Shelf& shelf, Queue::iterator place);

  const size_t max_bytes_;
  std::mutex mutex_;
  std::map<CacheScope, Shelf> shelves_;
  size_t bytes_ = 0;
};

}  // namespace tacit
