#include <list>

#include "server/api_fixture.h"

namespace tacit::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr TokenId kPause = FakeGenerator::kPause;
constexpr TokenId kFail = FakeGenerator::kFail;
constexpr std::string_view kWhole = R"({"prompt": "a"})";
constexpr std::string_view kStreamed = R"({"prompt": "a", "stream": true})";

std::string error_code(const Response& response) {
  return json::parse(response.body)["error"]["code"];
}

TEST_F(ApiTest, RefusesMalformedRequestsOnAConnectionThatStaysUsable) {
  const struct {
    std::string_view target;
    std::string body;
    int status;
    const char* code;
  } cases[] = {
      {kChat, "", 400, "invalid_json"},
      {kChat, "{\"prompt\": \"\xff\"}", 400, "invalid_json"},
      {kChat, std::string(1'000'000, '['), 400, "invalid_json"},
      {kChat, "[]", 400, "invalid_type"},
      {kChat, "null", 400, "missing_required_parameter"},
      {kChat, R"({"model": "other"})", 404, "model_not_found"},
      {"GET /v2/\xff", "", 404, "unknown_url"},
      {"GET /tokenize", "", 405, "method_not_allowed"},
  };
  Client client(server.url());
  for (const auto& test : cases) {
    client.send_request(test.target, test.body);
    const Response response = client.read_response();
    EXPECT_EQ(response.status, test.status) << response.body;
    EXPECT_EQ(error_code(response), test.code);
  }
  client.send("not HTTP\r\n\r\n");
  EXPECT_EQ(error_code(client.read_response()), "invalid_http_request");
}

TEST_F(ApiTest, AModelWithoutATemplateCompletesButDoesNotChat) {
  Server bare({.port = 0});
  bare.serve({.name = "bare", .generator = generator, .tokenizer = tokenizer});
  const Response response =
      call(bare, kChat, R"({"messages": [{"role": "user", "content": "a"}]})");
  EXPECT_EQ(response.status, 400);
  EXPECT_EQ(error_code(response), "no_chat_template");
  EXPECT_EQ(call(bare, kCompletions, kWhole).status, 200);
}

TEST_F(ApiTest, AnEngineErrorIsA500OrAnEvent) {
  generator.set_script({kHello, kFail});
  const Response response = call(server, kCompletions, kWhole);
  EXPECT_EQ(response.status, 500);
  EXPECT_THAT(response.body, HasSubstr("not finite"));

  const std::vector<json> events = events_of(call(server, kCompletions, kStreamed));
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[1]["error"]["type"], "server_error");
}

TEST_F(ApiTest, AChoiceThatFailsCancelsTheOthers) {
  generator.set_script({kPause});
  Client client(server.url());
  client.send_request(kCompletions, R"({"prompt": "a", "n": 3})");
  generator.wait_until_paused(3);
  generator.cancel(1);
  EXPECT_EQ(client.read_response().status, 500);
  generator.wait_until_paused(0);
}

TEST_F(ApiTest, AFullQueueIsA429BeforeAnyStreamOpens) {
  generator.set_capacity(0);
  for (const std::string_view body : {kWhole, kStreamed}) {
    const Response response = call(server, kCompletions, body);
    EXPECT_EQ(response.status, 429);
    EXPECT_EQ(error_code(response), "rate_limit_exceeded");
    EXPECT_THAT(response.head, HasSubstr("Retry-After: 1"));
  }
}

TEST_F(ApiTest, MetricsHaveCumulativeBucketsAndEscapedLabels) {
  EngineMetrics metrics{.cache_usage = 0.25, .generated_tokens = int64_t{1} << 60};
  for (const double seconds : {0.25, 0.5, 4000.0}) metrics.time_to_first_token.observe(seconds);
  generator.set_metrics(metrics);
  Server odd({.port = 0});
  odd.serve({.name = "\"\\\n\xff", .generator = generator, .tokenizer = tokenizer});

  const Response response = call(odd, "GET /metrics");
  EXPECT_THAT(response.head, HasSubstr("text/plain; version=0.0.4"));
  const std::pair<const char*, const char*> samples[] = {
      {"kv_cache_usage_perc", "} 0.25"},
      {"generation_tokens_total", "} 1152921504606846976"},
      {"time_to_first_token_seconds_bucket", R"(,le="0.15"} 0)"},
      {"time_to_first_token_seconds_bucket", R"(,le="0.25"} 1)"},
      {"time_to_first_token_seconds_bucket", R"(,le="2560"} 2)"},
      {"time_to_first_token_seconds_bucket", R"(,le="+Inf"} 3)"},
      {"time_to_first_token_seconds_sum", "} 4000.75"},
      {"time_to_first_token_seconds_count", "} 3"},
  };
  const std::string_view label = R"({model_name="\"\\\n�")";
  for (const auto& [name, rest] : samples) {
    EXPECT_THAT(response.body, HasSubstr(fmt::format("\ntacit:{}{}{}\n", name, label, rest)));
  }
}

TEST_F(ApiTest, AClosedConnectionCancelsItsGeneration) {
  generator.set_script({kHello, kPause});
  for (const std::string_view body : {kWhole, kStreamed}) {
    {
      Client client(server.url());
      client.send_request(kCompletions, body);
      generator.wait_until_paused(1);
    }
    generator.wait_until_paused(0);
  }
  EXPECT_EQ(generator.requests().size(), 2);
}

TEST_F(ApiTest, HundredsOfStreamsGetTheirTokensAsTheyCome) {
  generator.set_script({kHello, kPause, kWorld});
  std::list<Client> clients;
  for (int i = 0; i < 300; ++i) {
    clients.emplace_back(server.url()).send_request(kCompletions, kStreamed);
  }
  for (Client& client : clients) {
    ASSERT_EQ(client.read_head().status, 200);
    ASSERT_THAT(client.read_chunk(), HasSubstr(" Hello"));
  }
  EXPECT_EQ(call(server, "GET /health").status, 200);
  generator.resume();
  for (Client& client : clients) {
    std::string rest;
    for (std::string chunk; !(chunk = client.read_chunk()).empty();) rest += chunk;
    ASSERT_THAT(rest, HasSubstr(" world"));
  }
}

TEST_F(ApiTest, StopCancelsWhatIsInFlight) {
  generator.set_script({kPause});
  Client whole(server.url());
  Client streamed(server.url());
  const Client idle(server.url());
  whole.send_request(kCompletions, kWhole);
  streamed.send_request(kCompletions, kStreamed);
  generator.wait_until_paused(2);
  server.stop();
  generator.wait_until_paused(0);
  EXPECT_EQ(whole.read_until_closed(), "");
  EXPECT_THAT(streamed.read_until_closed(), Not(HasSubstr("[DONE]")));
}

TEST_F(ApiTest, LogsOneLineForARequestWithoutItsText) {
  ::testing::internal::CaptureStderr();
  call(server, "POST /v1/completions?key=private", R"({"prompt": "private"})");
  call(server, kCompletions, R"({"model": "private"})");
  call(server, "GET http://user:private@localhost/");
  generator.set_script({kFail});
  call(server, kCompletions, kWhole);
  call(server, "GET /health");
  call(server, "GET /metrics");
  server.stop();
  const std::string log = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(log, '\n'), 4);
  EXPECT_THAT(log, HasSubstr("9 prompt tokens, 0 cached, 3 generated, the first after"));
  EXPECT_THAT(log, HasSubstr("generation_failed"));
  EXPECT_THAT(log, Not(HasSubstr("not finite")));
  EXPECT_THAT(log, Not(HasSubstr("private")));
}

TEST_F(ApiTest, ARequestHasAnIdInItsAnswerAndInTheLogHoweverItEnds) {
  Server guarded({.port = 0, .access = {.api_keys = {"secret"}}, .limits = {.body_bytes = 100}});
  guarded.serve(model());
  constexpr std::string_view kKey = "X-Api-Key: secret\r\n";
  ::testing::internal::CaptureStderr();
  const std::pair<Response, int> cases[] = {
      {call(guarded, kCompletions, kWhole, kKey), 200},
      {call(guarded, kCompletions, kStreamed, kKey), 200},
      {call(guarded, kCompletions, "{", kKey), 400},
      {call(guarded, kCompletions, kWhole), 401},
      {call(guarded, kCompletions, std::string(101, ' '), kKey), 413},
  };
  guarded.stop();
  const std::string log = ::testing::internal::GetCapturedStderr();

  constexpr std::string_view kHeader = "X-Request-Id: ";
  for (const auto& [response, status] : cases) {
    ASSERT_THAT(response.head, HasSubstr(fmt::format("{}req_", kHeader))) << status;
    const size_t start = response.head.find(kHeader) + kHeader.size();
    const std::string id = response.head.substr(start, response.head.find('\r', start) - start);
    EXPECT_THAT(log, ::testing::ContainsRegex(fmt::format("{} in [0-9.]+ s: {}", status, id)));
    EXPECT_EQ(log.find(id), log.rfind(id));
  }
}

}  // namespace
}  // namespace tacit::test
