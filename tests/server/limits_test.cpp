#include <chrono>
#include <list>
#include <optional>
#include <stop_token>
#include <thread>

#include "base/cancellation.h"
#include "base/memory_budget.h"
#include "chat/jinja/template.h"
#include "chat/jinja/value.h"
#include "chat/json.h"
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

constexpr const char* kQuadraticTemplate =
    "{% for i in range(size or 1) %}{% for j in range(size or 1) %}{% endfor %}{% endfor %}"
    "{{ 'a' * (letters or 1) }}{{ messages[0].content }}";

std::string chat_with_variables(const json& variables) {
  return json{{"messages", {{{"role", "user"}, {"content", "a"}}}},
              {"chat_template_kwargs", variables}}
      .dump();
}

// Whether it was refused for its own size, or empty if it fitted.
std::optional<bool> refusal(Charge& charge, int64_t bytes) {
  try {
    charge.resize(bytes);
    return std::nullopt;
  } catch (const OverBudget& error) {
    return error.even_alone;
  }
}

TEST(MemoryBudget, ALargeRequestLeavesRoomForSmallerOnes) {
  const auto budget = std::make_shared<MemoryBudget>(1200);
  Charge large(std::make_shared<MemoryBudget::Account>(budget));
  Charge other(std::make_shared<MemoryBudget::Account>(budget));
  EXPECT_EQ(refusal(large, 901), true);
  EXPECT_EQ(refusal(large, 900), std::nullopt);
  Charge more(large.account());
  EXPECT_EQ(refusal(more, 1), true);
  EXPECT_EQ(refusal(other, 226), false);
  EXPECT_EQ(refusal(other, 225), std::nullopt);
  large = Charge();
  EXPECT_EQ(refusal(other, 900), std::nullopt);
}

// A request's memory comes back only after its answer has gone, so the next may have to try again.
template <typename Call>
Response once_there_is_room(Call call) {
  Response response = call();
  for (int attempt = 0; attempt < 500 && response.status == 429; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    response = call();
  }
  return response;
}

TEST_F(ApiTest, EveryKindOfMemoryCountsAndComesBack) {
  const ChatModel wordy(ChatTemplate(kQuadraticTemplate, {}), tokenizer);
  Server small({.port = 0, .limits = {.memory_bytes = 1 << 20}});
  small.serve({.name = "small", .generator = generator, .tokenizer = tokenizer, .chat = &wordy});
  const auto completion = [](int tokens, std::string_view rest) {
    return fmt::format(R"({{"prompt": {}, {}}})", zeros(tokens), rest);
  };
  const std::pair<std::string_view, std::string> too_large[] = {
      {"POST /tokenize", std::string(1 << 20, ' ')},
      {"POST /tokenize", R"({"prompt": "a", "extra": )" + zeros(10'000) + "}"},
      {"POST /tokenize", json{{"prompt", std::string(50'000, 'a')}}.dump()},
      {kChat, chat_with_variables({{"letters", 1 << 20}})},
      {kCompletions, completion(10, R"("n": 256)")},
      {kCompletions, completion(50, R"("n": 20, "echo": true, "logprobs": 20)")},
  };
  for (const auto& request : too_large) {
    const Response response =
        once_there_is_room([&] { return call(small, request.first, request.second); });
    EXPECT_EQ(response.status, 413) << request.second.substr(0, 50);
    EXPECT_THAT(response.body, HasSubstr("--max-request-memory"));
  }
  EXPECT_TRUE(generator.requests().empty());
  for (int i = 0; i < 30; ++i) {
    const auto ask = [&] { return call(small, kCompletions, completion(10, R"("n": 20)")); };
    EXPECT_EQ(once_there_is_room(ask).status, 200);
  }
}

TEST_F(ApiTest, AWholeAnswerThatOutgrowsTheMemoryFails) {
  generator.set_script(std::vector<TokenId>(50, kHello));
  Server small({.port = 0, .limits = {.memory_bytes = 100'000}});
  small.serve(model());
  json request = {{"prompt", "a"}, {"n", 12}, {"max_tokens", 50}};
  EXPECT_EQ(call(small, kCompletions, request.dump()).status, 413);
  request["max_tokens"] = 5;
  const auto ask = [&] { return call(small, kCompletions, request.dump()); };
  EXPECT_EQ(once_there_is_room(ask).status, 200);
}

TEST_F(ApiTest, SlowTemplatesHoldUpNoOtherRequest) {
  const ChatModel quadratic(ChatTemplate(kQuadraticTemplate, {}), tokenizer);
  Server odd({.port = 0});
  odd.serve({.name = "odd", .generator = generator, .tokenizer = tokenizer, .chat = &quadratic});
  const std::string quick_answer =
      call(odd, "POST /tokenize", chat_with_variables(json::object())).body;
  {
    std::list<Client> endless;
    for (int i = 0; i < 5; ++i) {
      endless.emplace_back(odd.url()).send_request(kChat, chat_with_variables({{"size", 100'000}}));
    }
    EXPECT_EQ(call(odd, "POST /tokenize", chat_with_variables(json::object())).body, quick_answer);
    EXPECT_EQ(std::ranges::count_if(endless, &Client::has_input), 0);
  }
  // This is past the work limit of a quick request, and so is read a second time.
  EXPECT_EQ(call(odd, "POST /tokenize", chat_with_variables({{"size", 1500}})).body, quick_answer);
}

TEST_F(ApiTest, ReadingEndsWhenItIsCancelled) {
  const jinja::Template loop("{% for i in range(100000) %}{% endfor %}");
  std::stop_source source;
  source.request_stop();
  const Cancellable cancellable(source.get_token());
  EXPECT_THROW(loop.render({}, {}), Cancelled);
  EXPECT_THROW(tokenizer.encode("a b"), Cancelled);
  EXPECT_THROW(parse_json(zeros(1000)), Cancelled);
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
