#include <list>

#include "server/api_fixture.h"

namespace tacit::test {
namespace {

using ::testing::HasSubstr;

std::string zeros(int count) {
  std::string list = "[0";
  for (int i = 1; i < count; ++i) list += ",0";
  return list + "]";
}

// Uses up the whole budget of a compilation.
std::string endless_grammar(int variant) {
  return fmt::format(R"({{"prompt": "a", "guided_regex": ".*a.{{{}}}"}})", 40 + variant);
}

TEST_F(ApiTest, JsonIsLimitedInDepthAndInValues) {
  const auto with_extra = [&](const std::string& value) {
    return call(server, "POST /tokenize", R"({"prompt": "a", "extra": )" + value + "}");
  };
  const auto nested = [](size_t depth) {
    return std::string(depth, '[') + std::string(depth, ']');
  };
  EXPECT_EQ(with_extra(nested(127)).status, 200);
  EXPECT_THAT(with_extra(nested(128)).body, HasSubstr("nested more than 128"));
  EXPECT_EQ(with_extra(zeros(1 << 20)).status, 200);
  const Response response = with_extra(zeros(1 << 22));
  EXPECT_EQ(response.status, 400);
  EXPECT_THAT(response.body, HasSubstr("more than 4194304 values"));
}

TEST_F(ApiTest, HundredsOfToolsAndAMillionTokensAreWithinTheLimits) {
  json request = {{"messages", {{{"role", "user"}, {"content", std::string(1'000'000, 'a')}}}}};
  for (int i = 0; i < 500; ++i) {
    request["tools"].push_back(
        {{"type", "function"},
         {"function", {{"name", fmt::format("f{}", i)}, {"description", std::string(500, 'd')}}}});
  }
  const Response response = call(server, "POST /tokenize", request.dump());
  ASSERT_EQ(response.status, 200);
  EXPECT_GT(std::stoi(response.body.substr(response.body.find(':') + 1)), 1'000'000);
}

TEST_F(ApiTest, ABodyPastTheLimitIsRefusedInTheShapeOfItsApi) {
  const Server small({.port = 0, .limits = {.body_bytes = 10}});
  const std::string body(11, ' ');
  EXPECT_EQ(json::parse(call(small, kChat, body).body)["error"]["code"], "request_too_large");
  const Response response = call(small, "POST /v1/messages", body);
  EXPECT_EQ(response.status, 413);
  EXPECT_EQ(json::parse(response.body)["error"]["type"], "request_too_large");
}

TEST_F(ApiTest, PastTheLimitOnConnectionsOnlyHealthIsServed) {
  generator.set_script({FakeGenerator::kPause});
  Server small({.port = 0, .limits = {.connections = 1}});
  small.serve(model());
  const Client busy(small.url());
  busy.send_request(kCompletions, R"({"prompt": "a"})");
  generator.wait_until_paused(1);
  const Response response = call(small, "GET /v1/models");
  EXPECT_EQ(response.status, 429);
  EXPECT_THAT(response.head, HasSubstr("Retry-After"));
  EXPECT_EQ(call(small, "GET /health").status, 200);
}

TEST_F(ApiTest, ARunawayTemplateFailsItsRequestAlone) {
  const ChatModel greedy(ChatTemplate("{{ 'a' * (size or 1) }}", {}), tokenizer);
  Server odd({.port = 0});
  odd.serve({.name = "odd", .generator = generator, .tokenizer = tokenizer, .chat = &greedy});
  const auto with_size = [&](int64_t size) {
    const json request = {{"messages", {{{"role", "user"}, {"content", "a"}}}},
                          {"chat_template_kwargs", {{"size", size}}}};
    return call(odd, kChat, request.dump());
  };
  const Response response = with_size(int64_t{1} << 29);
  EXPECT_EQ(response.status, 400);
  EXPECT_THAT(response.body, HasSubstr("longer than 268435456 bytes"));
  EXPECT_EQ(with_size(5).status, 200);
}

TEST_F(ApiTest, ASlowGrammarIsEnforcedAndOneTooLargeIsRefused) {
  const GrammarSpec slow = GrammarSpec::regex(".*a.{11}");
  ASSERT_EQ(GrammarCompiler(tokenizer).compile_if_quick(slow), nullptr);
  post(kCompletions, R"({"prompt": ["a", "b"], "n": 2, "guided_regex": ".*a.{11}"})");
  ASSERT_EQ(generator.requests().size(), 4);
  for (const GenerationRequest& request : generator.requests()) EXPECT_NE(request.grammar, nullptr);

  const Response response = call(server, kCompletions, endless_grammar(0));
  EXPECT_EQ(response.status, 400);
  EXPECT_THAT(response.body, HasSubstr("too large"));
}

// Were they compiled where requests are read, all but the last four would be answered first.
TEST_F(ApiTest, SlowGrammarsHoldUpNoOtherRequestOrStream) {
  generator.set_script({kHello, FakeGenerator::kPause, kWorld});
  Client stream(server.url());
  stream.send_request(kCompletions, R"({"prompt": "a", "stream": true})");
  generator.wait_until_paused(1);
  generator.set_script({kHello});

  constexpr int kSlow = 24;
  std::list<Client> slow;
  for (int i = 0; i < kSlow; ++i) {
    slow.emplace_back(server.url()).send_request(kCompletions, endless_grammar(i));
  }
  post(kCompletions, R"({"prompt": "a"})");
  post(kCompletions, R"({"prompt": "a", "guided_choice": [" Hello"]})");
  generator.resume();
  EXPECT_THAT(stream.read_response().body, HasSubstr(" world"));
  EXPECT_LT(std::ranges::count_if(slow, &Client::has_input), kSlow - 4);
}

}  // namespace
}  // namespace tacit::test
