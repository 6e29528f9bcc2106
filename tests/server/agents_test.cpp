#include "server/api_fixture.h"

namespace tacit::test {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::string_view kMessages = "POST /v1/messages";
constexpr std::string_view kResponses = "POST /v1/responses";

// A valid request for any of the chat APIs, with `fields` added or replacing its own.
std::string chat_with(std::string_view fields) {
  return R"({"input": "a", "messages": [{"role": "user", "content": "a"}], )" +
         std::string(fields) + "}";
}

TEST_F(ApiTest, EachApiKeepsAWaitingStreamAliveInItsOwnWay) {
  Server beating({.port = 0, .heartbeat_interval = std::chrono::milliseconds(2)});
  beating.serve(model());
  generator.set_script({FakeGenerator::kPause});
  const std::pair<std::string_view, std::string_view> cases[] = {
      {kChat, ": keep-alive\n\n"},
      {kMessages, "event: ping\ndata: {\"type\":\"ping\"}\n\n"},
      {kResponses, R"({"type":"response.in_progress","sequence_number":4,)"},
  };
  for (const auto& [route, beat] : cases) {
    Client client(beating.url());
    client.send_request(route, chat_with(R"("stream": true)"));
    ASSERT_EQ(client.read_head().status, 200);
    for (int i = 0; i < 3; ++i) client.read_chunk();
    EXPECT_THAT(client.read_chunk(), HasSubstr(std::string(beat)));
  }
}

TEST_F(ApiTest, AnEngineErrorEndsEachStreamInItsOwnShape) {
  generator.set_script({kHello, FakeGenerator::kFail});
  const std::string body = chat_with(R"("stream": true)");
  EXPECT_THAT(
      call(server, kMessages, body).body,
      HasSubstr("event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"api_error\""));
  EXPECT_THAT(call(server, kResponses, body).body,
              HasSubstr(R"("status":"failed","error":{"code":"server_error")"));
}

TEST_F(ApiTest, AnswersClaudeCodesProbeAndItsModelNames) {
  EXPECT_EQ(call(server, "GET /").status, 200);
  EXPECT_EQ(post(kMessages, chat_with(R"("model": "claude-haiku-4-5",
      "thinking": {"type": "adaptive"}, "context_management": {"edits": []},
      "tools": [{"type": "web_search_20250305", "name": "web_search"}])"))["model"],
            "fake");
  const Response other = call(server, kMessages, chat_with(R"("model": "other")"));
  EXPECT_EQ(json::parse(other.body)["error"]["type"], "not_found_error");
}

TEST_F(ApiTest, TheAgentApisNameTheFieldAtFault) {
  const std::tuple<std::string_view, const char*, const char*> cases[] = {
      {kMessages, R"("messages": [])", "messages must not be empty"},
      {kMessages, R"("messages": [{"role": "system", "content": ""}])", "must not be empty"},
      {kMessages, R"("messages": [{"role": "tool"}])", "messages[0].role must be"},
      {kMessages, R"("max_tokens": -1)", "max_tokens must be"},
      {kMessages, R"("tools": [{"name": "f", "input_schema": 1}])",
       "input_schema must be an object"},
      {kMessages, R"("tool_choice": {"type": "any"})", "no tool to call"},
      {kMessages, R"("tools": [{"name": "f"}], "tool_choice": {"type": "tool", "name": "g"})",
       "names 'g', which is not among the tools"},
      {kMessages, R"("thinking": {"budget_tokens": "few"})", "thinking.budget_tokens must be"},
      {kResponses, R"("input": null)", "input is required"},
      {kResponses, R"("previous_response_id": "resp_1")", "'resp_1' is not stored"},
      {kResponses, R"("tool_choice": "sometimes")", "tool_choice must be"},
  };
  for (const auto& [route, fields, says] : cases) {
    const Response response = call(server, route, chat_with(fields));
    ASSERT_EQ(response.status, 400) << fields;
    EXPECT_THAT(json::parse(response.body)["error"]["message"].get<std::string>(), HasSubstr(says));
  }
  EXPECT_THAT(generator.requests(), IsEmpty());
}

}  // namespace
}  // namespace tacit::test
