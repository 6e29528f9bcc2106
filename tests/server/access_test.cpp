#include "server/access.h"

#include "server/api_fixture.h"

namespace tacit::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::string_view kPrompt = R"({"prompt": "a"})";

std::string verdict(const Access& access, const char* host, const char* origin = "") {
  const auto error = access.check_site({.headers = {{"host", host}, {"origin", origin}}});
  return error ? error->code : "ok";
}

TEST(Access, ALocalServerKnowsOnlyTheMachinesNames) {
  const Access access({}, "127.0.0.1", true);
  for (const char* host :
       {"", "localhost", "LocalHost.:80", "app.localhost:1", "127.0.0.1:8000", "[::1]:8000"}) {
    EXPECT_EQ(verdict(access, host), "ok") << host;
  }
  for (const char* host : {"site.example", "localhost.site.example:8000", "127.0.0.1.site.example",
                           "notlocalhost", "[", ":"}) {
    EXPECT_EQ(verdict(access, host), "host_not_allowed") << host;
  }
  EXPECT_EQ(verdict(access, "site.example", "http://site.example"), "host_not_allowed");
}

TEST(Access, OnlyItsOwnPagesAndListedOnesMayCall) {
  const Access access({.allowed_origins = {"https://Chat.example/"}}, "127.0.0.1", true);
  for (const char* origin :
       {"http://localhost:8000", "https://localhost:8000", "https://chat.example"}) {
    EXPECT_EQ(verdict(access, "localhost:8000", origin), "ok") << origin;
  }
  for (const char* origin : {"null", "http://localhost:3000", "http://chat.example",
                             "https://chat.example.site.example"}) {
    EXPECT_EQ(verdict(access, "localhost:8000", origin), "origin_not_allowed") << origin;
  }
  EXPECT_EQ(verdict(Access({.allowed_origins = {"*"}}, "::1", true), "localhost", "null"), "ok");
}

TEST(Access, AnExposedServerTakesAnyNameFromProgramsButNotFromPagesWithoutAKey) {
  const Access open({}, "0.0.0.0", false);
  EXPECT_EQ(verdict(open, "box.example"), "ok");
  EXPECT_EQ(verdict(open, "box.example", "http://box.example"), "host_not_allowed");
  EXPECT_EQ(verdict(open, "192.0.2.1", "http://192.0.2.1"), "ok");

  const Access keyed({.api_keys = {"secret"}}, "0.0.0.0", false);
  EXPECT_EQ(verdict(keyed, "box.example", "http://box.example"), "ok");

  const Access named({.allowed_hosts = {"box.example"}}, "0.0.0.0", false);
  EXPECT_EQ(verdict(named, "box.example:8000", "http://box.example:8000"), "ok");
  EXPECT_EQ(verdict(named, "other.example"), "host_not_allowed");
}

TEST_F(ApiTest, AKeyGuardsAllButHealth) {
  Server guarded({.port = 0, .access = {.api_keys = {"secret"}}});
  guarded.serve(model());
  const std::pair<const char*, int> cases[] = {
      {"", 401},
      {"Authorization: Bearer secre\r\n", 401},
      {"Authorization: Bearer secrets\r\n", 401},
      {"Authorization: secret\r\n", 401},
      {"Authorization: bearer secret\r\n", 200},
      {"X-Api-Key: secret\r\n", 200},
  };
  for (const auto& [headers, status] : cases) {
    EXPECT_EQ(call(guarded, "POST /tokenize", kPrompt, headers).status, status) << headers;
    EXPECT_EQ(call(guarded, "GET /metrics", "", headers).status, status) << headers;
  }
  EXPECT_EQ(call(guarded, "GET /health").status, 200);
}

TEST(Access, EachOfSeveralKeysHasAScopeOfItsOwn) {
  const Access access({.api_keys = {"ann", "bob"}}, "::1", true);
  const CacheScope ann = access.scope_of({.headers = {{"x-api-key", "ann"}}}).value();
  EXPECT_FALSE(ann.is_everyones);
  EXPECT_EQ(access.scope_of({.headers = {{"authorization", "Bearer ann"}}}), ann);
  EXPECT_NE(access.scope_of({.headers = {{"x-api-key", "bob"}}}).value(), ann);
  EXPECT_EQ(access.scope_of({.headers = {{"x-api-key", "eve"}}}), std::nullopt);
  EXPECT_EQ(access.scope_of({}), std::nullopt);

  const Access reordered({.api_keys = {"eve", "bob", "ann"}}, "::1", true);
  EXPECT_EQ(reordered.scope_of({.headers = {{"x-api-key", "ann"}}}), ann);
}

TEST(Access, ASoleKeyIsEveryonesButHasItsOwnScope) {
  EXPECT_EQ(Access({}, "::1", true).scope_of({}), CacheScope());
  const auto scope_among = [](std::vector<std::string> keys) {
    const Access access({.api_keys = std::move(keys)}, "::1", true);
    return access.scope_of({.headers = {{"x-api-key", "ann"}}}).value();
  };
  const CacheScope sole = scope_among({"ann", "ann"});
  EXPECT_TRUE(sole.is_everyones);
  EXPECT_NE(sole.digest, CacheScope().digest);
  EXPECT_EQ(sole.digest, scope_among({"ann", "bob"}).digest);
}

TEST_F(ApiTest, SeveralKeysDoNotSeeWhichExpertsTheOthersTokensTook) {
  const ExpertLoad load{.layers = {3}, .experts = 2, .tokens = {1, 2}};
  generator.set_metrics({.expert_load = std::make_shared<ExpertLoad>(load)});
  Server shared({.port = 0, .access = {.api_keys = {"ann", "bob"}}});
  shared.serve(model());
  EXPECT_EQ(call(shared, "GET /status/experts", "", "X-Api-Key: bob\r\n").body,
            R"({"layers":[],"tokens":[]})");
}

TEST_F(ApiTest, ARequestsIdIsInTheHeaderOfEitherSdk) {
  const std::string head = call(server, "POST /v1/messages", "{").head;
  EXPECT_THAT(head, HasSubstr("\nRequest-Id: req_"));
  EXPECT_THAT(head, HasSubstr("\nX-Request-Id: req_"));
}

TEST_F(ApiTest, ARequestWithoutTheKeyIsRefusedBeforeItsBody) {
  const Server guarded({.port = 0, .access = {.api_keys = {"secret"}}});
  Client client(guarded.url());
  client.send("POST /v1/messages HTTP/1.1\r\nContent-Length: 9999\r\nExpect: 100-continue\r\n\r\n");
  const Response response = client.read_response();
  EXPECT_EQ(response.status, 401);
  EXPECT_EQ(json::parse(response.body)["error"]["type"], "authentication_error");
}

TEST_F(ApiTest, AForeignPageStartsNoGeneration) {
  const Response response = call(server, kCompletions, kPrompt, "Origin: http://site.example\r\n");
  EXPECT_EQ(response.status, 403);
  EXPECT_THAT(response.body, HasSubstr("--allowed-origins"));
  EXPECT_THAT(response.head, Not(HasSubstr("Access-Control")));
  EXPECT_TRUE(generator.requests().empty());
}

TEST_F(ApiTest, AnAllowedPageGetsItsPreflightAndCanReadEveryAnswer) {
  Server shared({.port = 0, .access = {{"secret"}, {"http://site.example"}}});
  shared.serve(model());
  const std::string origin = "Origin: http://site.example\r\n";
  const auto permission = HasSubstr("Access-Control-Allow-Origin: http://site.example\r\n");

  Client client(shared.url());
  client.send_request("OPTIONS /v1/completions", "",
                      origin + "Access-Control-Request-Headers: authorization\r\n");
  const Response preflight = client.read_head();
  EXPECT_EQ(preflight.status, 204);
  EXPECT_THAT(preflight.head, permission);
  EXPECT_THAT(preflight.head, HasSubstr("Access-Control-Allow-Headers: authorization"));

  client.send_request(kCompletions, R"({"prompt": "a", "stream": true})",
                      origin + "X-Api-Key: secret\r\n");
  const Response stream = client.read_response();
  EXPECT_EQ(stream.status, 200);
  EXPECT_THAT(stream.head, permission);

  const Response keyless = call(shared, kCompletions, kPrompt, origin);
  EXPECT_EQ(keyless.status, 401);
  EXPECT_THAT(keyless.head, permission);
}

}  // namespace
}  // namespace tacit::test
