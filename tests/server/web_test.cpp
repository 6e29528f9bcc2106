// The page's files, and the routes behind its live view. tests/e2e runs the page in a browser.

#include <memory>

#include "server/api_fixture.h"

namespace tacit::test {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

using WebTest = ApiTest;

TEST_F(WebTest, ServesThePageWithoutAKeyWhileTheModelLoads) {
  const Server loading({.port = 0, .access = {.api_keys = {"secret"}}});
  for (const std::string path : {"/", "/web/main.js", "/web/page.css", "/web/icon.svg"}) {
    const Response response = call(loading, "GET " + path);
    EXPECT_EQ(response.status, 200) << path;
    EXPECT_THAT(response.head, AllOf(HasSubstr("default-src 'none'"), HasSubstr("nosniff")));
  }
  EXPECT_THAT(call(loading, "GET /").body,
              AllOf(StartsWith("<!doctype html>"), EndsWith("</html>\n")));
  EXPECT_THAT(call(loading, "GET /web/main.js").head, HasSubstr("text/javascript"));
  for (const char* target : {"GET /status", "GET /status/experts", "GET /web/../status"}) {
    EXPECT_EQ(call(loading, target).status, 401) << target;
  }
}

TEST_F(WebTest, HasNoOtherFiles) {
  for (const char* target : {"GET /web/", "GET /web/index.html", "GET /web/main.js/"}) {
    EXPECT_EQ(call(server, target).status, 404) << target;
  }
}

TEST_F(WebTest, ReportsTheEnginesState) {
  generator.set_metrics(
      {.waiting = 1,
       .running = 2,
       .prefill = {.total = 90, .cached = 10, .done = 50, .seconds = 2, .seconds_left = 2.5},
       .prompt_tokens = 30,
       .generated_tokens = 40,
       .prefix_hit_tokens = 5,
       .speculation = {.drafts = 6, .draft_tokens = 18, .accepted_tokens = 7},
       .expert_load = std::make_shared<ExpertLoad>(ExpertLoad{.caches = {.ram = {{8, 3, 900}}}})});
  json status = post("GET /status", "");
  const json later = post("GET /status", "");
  EXPECT_EQ(later["instance"], status["instance"]);
  EXPECT_GE(later["clock"], status["clock"]);
  status.erase("instance");
  status.erase("clock");
  EXPECT_EQ(status, json::parse(R"({
    "model": "fake", "max_model_len": 200,
    "requests": {"running": 2, "waiting": 1},
    "prefill": {"total": 90, "cache": 10, "processed": 50, "time_ms": 2000, "remaining_ms": 2500},
    "tokens": {"prompt": 30, "cached": 5, "generated": 40},
    "drafts": {"tokens": 18, "accepted": 7},
    "expert_cache": {"hits": 8, "misses": 3, "read_bytes": 900},
    "pool": {"pages": 5, "page_tokens": 16, "pages_per_cell": 2,
             "held": [2, 1, 0], "idle": [0, 1, 0]}})"));
  EXPECT_EQ(post("GET /status/experts", ""), json::parse(R"({"layers": [], "tokens": []})"));
}

TEST_F(WebTest, ReportsExpertLoadByLayer) {
  const ExpertLoad load{.layers = {3, 5}, .experts = 3, .tokens = {1, 2, 3, 4, 5, 6}};
  generator.set_metrics({.expert_load = std::make_shared<ExpertLoad>(load)});
  EXPECT_EQ(post("GET /status/experts", ""),
            json::parse(R"({"layers": [3, 5], "tokens": [[1, 2, 3], [4, 5, 6]]})"));
}

}  // namespace
}  // namespace tacit::test
