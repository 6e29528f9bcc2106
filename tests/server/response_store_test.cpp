#include <gtest/gtest.h>

#include <string>

#include "server/responses/store.h"

namespace tacit {
namespace {

StoredResponse large_response(const std::string& id) {
  return {.ids = {id, "item of " + id}, .input = std::string(10'000, 'x')};
}

TEST(ResponseStore, KeepsEachKeysResponsesApart) {
  const CacheScope mine = CacheScope().narrowed("mine");
  const CacheScope yours = CacheScope().narrowed("yours");
  ResponseStore store;
  store.add(mine, large_response("a"));
  EXPECT_EQ(store.find(yours, "a"), nullptr);
  store.remove(yours, "a");
  ASSERT_NE(store.find(mine, "a"), nullptr);
  EXPECT_EQ(store.find(mine, "item of a"), store.find(mine, "a"));
  store.remove(mine, "a");
  EXPECT_EQ(store.find(mine, "item of a"), nullptr);
}

TEST(ResponseStore, TheFullestKeyLosesWhatItHasNotUsedForLongest) {
  const CacheScope quiet = CacheScope().narrowed("quiet");
  const CacheScope busy = CacheScope().narrowed("busy");
  ResponseStore store(45'000);
  store.add(quiet, large_response("oldest"));
  for (const char* id : {"a", "b", "c"}) store.add(busy, large_response(id));
  ASSERT_NE(store.find(busy, "a"), nullptr);
  store.add(busy, large_response("d"));
  store.add(busy, {.ids = {"too large"}, .input = std::string(50'000, 'x')});
  EXPECT_NE(store.find(quiet, "oldest"), nullptr);
  for (const char* id : {"a", "c", "d"}) EXPECT_NE(store.find(busy, id), nullptr) << id;
  for (const char* id : {"b", "too large"}) EXPECT_EQ(store.find(busy, id), nullptr) << id;
}

}  // namespace
}  // namespace tacit
