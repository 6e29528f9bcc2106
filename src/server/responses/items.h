#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chat/json.h"
#include "server/field.h"
#include "server/responses/store.h"
#include "server/routes.h"

namespace tacit::responses {

// All the input of a request: that of the response which it goes on from, that response's output,
// and its own items, with the stored item in the place of each reference.
class Items {
 public:
  // The body of `request` must outlive this.
  Items(const routes::Request& request, ResponseStore& store);
  ~Items();

  const std::vector<Field>& all() const { return items_; }

  // As a JSON array.
  std::string text() const;

 private:
  // `name` is the field that errors in it are put down to.
  Field hold(const std::string& name, Json value);

  std::vector<std::unique_ptr<Json>> held_;
  std::vector<Field> items_;
};

// Throws an ApiError that names `field` if `id` is not stored for `key`.
std::shared_ptr<const StoredResponse> find_stored(ResponseStore& store, const CacheScope& key,
                                                  std::string_view id, const Field& field = {});

}  // namespace tacit::responses
