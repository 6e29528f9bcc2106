#include <atomic>
#include <future>

#include "base/phase.h"
#include "base/progress.h"
#include "server/api_fixture.h"

namespace tacit::test {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

constexpr std::string_view kHealth = "GET /health";
constexpr std::string_view kWholeRequest = R"({"prompt": "a"})";

TEST_F(ApiTest, IsUnavailableUntilItHasAModelAndSaysHowFarItIs) {
  Server loading({.port = 0});
  const auto health = [&] { return json::parse(call(loading, kHealth).body); };
  enter_phase("opening");
  EXPECT_EQ(call(loading, kHealth).status, 503);
  EXPECT_EQ(call(loading, kCompletions, kWholeRequest).status, 503);
  {
    Progress progress("reading", 200);
    progress.advance(50);
    EXPECT_EQ(health(), json({{"status", "loading"}, {"phase", "reading"}, {"progress", 0.25}}));
  }
  EXPECT_EQ(health(), json({{"status", "loading"}, {"phase", "opening"}, {"progress", nullptr}}));
  loading.serve(model());
  EXPECT_EQ(call(loading, kHealth).status, 200);
  EXPECT_EQ(call(loading, kCompletions, kWholeRequest).status, 200);
}

TEST_F(ApiTest, HealthFailsWhileTheGeneratorIsStalled) {
  std::atomic<bool> stalled = true;
  Server watched({.port = 0});
  watched.serve(model(), [&] { return stalled.load(); });
  const Response response = call(watched, kHealth);
  EXPECT_EQ(response.status, 503);
  EXPECT_EQ(json::parse(response.body)["status"], "stalled");
  stalled = false;
  EXPECT_EQ(call(watched, kHealth).status, 200);
}

TEST_F(ApiTest, IsResponsiveOnlyWhileItsSocketThreadRuns) {
  EXPECT_TRUE(server.is_responsive(60s));
  server.stop();
  EXPECT_FALSE(server.is_responsive(1ms));
}

TEST_F(ApiTest, DrainingFinishesWhatHasBegunAndRefusesTheRest) {
  generator.set_script({kHello, FakeGenerator::kPause, kWorld});
  Client client(server.url());
  client.send_request(kCompletions, kWholeRequest);
  generator.wait_until_paused(1);
  auto drained = std::async(std::launch::async, [&] { server.drain(600s, "out of time"); });
  while (call(server, kHealth).status == 200) std::this_thread::yield();

  EXPECT_THAT(call(server, kHealth).body, HasSubstr("draining"));
  const Response late = call(server, kCompletions, kWholeRequest);
  EXPECT_EQ(late.status, 503);
  EXPECT_THAT(late.body, HasSubstr("shutting_down"));
  generator.resume();
  EXPECT_THAT(client.read_response().body, HasSubstr(" Hello world"));
  drained.get();
}

TEST_F(ApiTest, WhatOutlastsTheDrainGetsAnErrorInItsOwnShape) {
  generator.set_script({kHello, FakeGenerator::kPause});
  constexpr std::string_view kChatBody =
      R"({"messages": [{"role": "user", "content": "a"}], "max_tokens": 9, "stream": true})";
  Client whole(server.url());
  Client chat_stream(server.url());
  Client messages(server.url());
  Client responses(server.url());
  whole.send_request(kCompletions, kWholeRequest);
  chat_stream.send_request(kChat, kChatBody);
  messages.send_request("POST /v1/messages", kChatBody);
  responses.send_request("POST /v1/responses", R"({"input": "a", "stream": true})");
  generator.wait_until_paused(4);
  for (Client* stream : {&chat_stream, &messages, &responses}) {
    ASSERT_EQ(stream->read_head().status, 200);
  }

  server.drain(0ms, "rank 3 is lost");
  const Response response = whole.read_response();
  EXPECT_EQ(response.status, 503);
  EXPECT_THAT(response.head, HasSubstr("Retry-After: 1"));
  EXPECT_THAT(response.body, HasSubstr("rank 3 is lost"));
  const std::pair<Client*, const char*> endings[] = {{&chat_stream, "shutting_down"},
                                                     {&messages, "event: error"},
                                                     {&responses, "response.failed"}};
  for (const auto& [stream, ending] : endings) {
    std::string events;
    for (std::string chunk; !(chunk = stream->read_chunk()).empty();) events += chunk;
    EXPECT_THAT(events, HasSubstr(ending));
    EXPECT_THAT(events, HasSubstr("rank 3 is lost"));
  }
  generator.wait_until_paused(0);
}

}  // namespace
}  // namespace tacit::test
