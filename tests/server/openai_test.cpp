#include "server/api_fixture.h"

namespace tacit::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::StartsWith;

// A valid request for either API, with `fields` added or replacing its own.
std::string request_with(std::string_view fields) {
  return R"({"prompt": "a", "messages": [{"role": "user", "content": "a"}], )" +
         std::string(fields) + "}";
}

TEST_F(ApiTest, ListsTheModel) {
  const json card = post("GET /v1/models?limit=5", "")["data"][0];
  EXPECT_EQ(card["id"], "fake");
  EXPECT_EQ(card["max_model_len"], FakeGenerator::kContext);
}

TEST_F(ApiTest, CompletesText) {
  json reply = post(kCompletions, R"({"prompt": "a<|user|>", "model": "fake", "unknown": [{}]})");
  EXPECT_THAT(reply["id"].get<std::string>(), StartsWith("cmpl-"));
  reply.erase("id");
  EXPECT_EQ(reply.erase("created"), 1);
  EXPECT_EQ(reply, json::parse(R"({"object": "text_completion", "model": "fake",
    "choices": [{"index": 0, "text": " Hello world", "logprobs": null, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 4, "completion_tokens": 3, "total_tokens": 7,
              "prompt_tokens_details": {"cached_tokens": 0}}})"));
  EXPECT_THAT(generator.requests()[0].prompt, ElementsAre(kBos, kSpace, 'a', kUser));
  EXPECT_EQ(generator.requests()[0].max_tokens, 16);
}

TEST_F(ApiTest, EchoesAPromptWithItsLogprobs) {
  const json choice =
      post(kCompletions,
           R"({"prompt": "éa", "echo": true, "logprobs": 1, "max_tokens": 2})")["choices"][0];
  EXPECT_EQ(choice, json::parse(R"({"index": 0, "text": "éa Hello world", "finish_reason": "length",
    "logprobs": {"tokens": ["<s>", " ", "�", "�", "a", " Hello", " world"],
      "token_logprobs": [null, -260, -195, -169, -97, -261, -262],
      "top_logprobs": [null, {"a": -97, " ": -260}, {"a": -97, "�": -195}, {"a": -97, "�": -169},
                       {"a": -97}, {"a": -97, " Hello": -261}, {"a": -97, " world": -262}],
      "text_offset": [0, 0, 0, 0, 1, 2, 8]}})"));
}

TEST_F(ApiTest, ScoresIdsWithoutGenerating) {
  const json reply = post(kCompletions, R"({"prompt": [256, 98], "echo": true, "logprobs": 0,
                                            "max_tokens": 0, "return_tokens_as_token_ids": true})");
  EXPECT_EQ(reply["choices"][0]["text"], "<s>b");
  EXPECT_EQ(reply["choices"][0]["logprobs"], json::parse(R"({
    "tokens": ["token_id:256", "token_id:98"], "token_logprobs": [null, -98],
    "top_logprobs": [null, {"token_id:98": -98}], "text_offset": [0, 3]})"));
  EXPECT_EQ(reply["usage"]["completion_tokens"], 0);
}

TEST_F(ApiTest, GivesEachPromptOfABatchNChoicesWithSeedsOfTheirOwn) {
  const json reply = post(kCompletions, R"({"prompt": ["x", [121]], "n": 2, "seed": 7, "echo": true,
                                            "max_tokens": 1, "add_special_tokens": false})");
  std::vector<std::pair<std::string, uint64_t>> choices;
  for (const json& choice : reply["choices"]) {
    choices.emplace_back(choice["text"], *generator.requests().at(choice["index"]).sampling.seed);
  }
  EXPECT_THAT(choices, ElementsAre(Pair("x Hello", 7), Pair("x Hello", 8), Pair("y Hello", 7),
                                   Pair("y Hello", 8)));
  EXPECT_EQ(reply["usage"]["prompt_tokens"], 3);
  EXPECT_EQ(reply["usage"]["completion_tokens"], 4);
}

TEST_F(ApiTest, CachedTokensCountOnceForEachPrompt) {
  const auto cached = [](const json& reply) {
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"];
  };
  const std::string_view batch = R"({"prompt": [[1, 2, 3], [4, 5, 6, 7]], "n": 3})";
  EXPECT_EQ(cached(post(kCompletions, batch)), 0);
  EXPECT_EQ(cached(post(kCompletions, batch)), 2 + 3);

  const std::string streamed =
      request_with(R"("n": 2, "stream": true, "stream_options": {"include_usage": true})");
  for (const std::string_view route : {kCompletions, kChat}) {
    const json cold = events_of(call(server, route, streamed)).back();
    const int64_t all_but_one = cold["usage"]["prompt_tokens"].get<int64_t>() - 1;
    EXPECT_EQ(cached(cold), 0);
    EXPECT_EQ(cached(events_of(call(server, route, streamed)).back()), all_but_one);
    EXPECT_EQ(cached(post(route, request_with(R"("n": 2)"))), all_but_one);
  }
}

TEST_F(ApiTest, SamplingFieldsReachTheEngineAndNullOnesTakeTheModelsDefaults) {
  post(kChat, request_with(R"("temperature": null, "stop": null, "top_p": null)"));
  const GenerationRequest plain = generator.requests()[0];
  EXPECT_EQ(plain.sampling.temperature, 0.5);
  EXPECT_EQ(plain.sampling.top_k, 20);
  EXPECT_EQ(plain.sampling.top_p, 1);
  EXPECT_EQ(plain.sampling.seed, std::nullopt);
  EXPECT_THAT(plain.stop_tokens, ElementsAre(kEos));
  EXPECT_EQ(plain.max_tokens + std::ssize(plain.prompt), FakeGenerator::kContext);

  post(kChat, request_with(R"("temperature": 0, "top_k": -1, "top_p": 0.25, "min_p": 0.125,
      "presence_penalty": -1, "frequency_penalty": 2, "repetition_penalty": 1.5, "seed": -1,
      "logit_bias": {"5": -1000, "6": 1.5}, "ignore_eos": true, "stop_token_ids": [9],
      "max_tokens": 50, "max_completion_tokens": 5.0)"));
  const GenerationRequest set = generator.requests()[1];
  const SamplingParams& sampling = set.sampling;
  EXPECT_THAT(
      (std::vector{sampling.temperature, sampling.top_p, sampling.min_p, sampling.presence_penalty,
                   sampling.frequency_penalty, sampling.repetition_penalty}),
      ElementsAre(0, 0.25, 0.125, -1, 2, 1.5));
  EXPECT_EQ(sampling.top_k, 0);
  EXPECT_EQ(sampling.seed, UINT64_MAX);
  EXPECT_THAT(sampling.logit_bias, ElementsAre(Pair(5, -100), Pair(6, 1.5)));
  EXPECT_THAT(set.stop_tokens, ElementsAre(9));
  EXPECT_EQ(set.max_tokens, 5);
}

TEST_F(ApiTest, ChatsWithLogprobs) {
  generator.set_script({kHello, 0xff, kEos});
  const json reply = post(kChat, request_with(R"("logprobs": true, "top_logprobs": 1)"));
  EXPECT_EQ(reply["object"], "chat.completion");
  const json& choice = reply["choices"][0];
  EXPECT_EQ(choice["message"], json::parse(R"({"role": "assistant", "content": "Hello�"})"));
  EXPECT_EQ(choice["finish_reason"], "stop");
  EXPECT_EQ(choice["logprobs"]["content"][1], json::parse(R"({"token": "�", "logprob": -255,
    "bytes": [255], "top_logprobs": [{"token": "a", "logprob": -97, "bytes": [97]}]})"));
  EXPECT_EQ(choice["logprobs"]["content"][2]["token"], "</s>");
}

TEST_F(ApiTest, StreamsAChatWithUsageLast) {
  const std::vector<json> events = events_of(call(
      server, kChat,
      request_with(R"("stream": true, "stream_options": {"include_usage": true}, "stop": "o w")")));
  json choices;
  for (const json& event : events) {
    EXPECT_EQ(event["object"], "chat.completion.chunk");
    EXPECT_EQ(event["id"], events[0]["id"]);
    choices.push_back(event["choices"]);
  }
  EXPECT_EQ(choices, json::parse(R"([
    [{"index": 0, "delta": {"role": "assistant", "content": "Hell"}, "logprobs": null,
      "finish_reason": null}],
    [{"index": 0, "delta": {"content": ""}, "logprobs": null, "finish_reason": null}],
    [{"index": 0, "delta": {"content": ""}, "logprobs": null, "finish_reason": "stop"}],
    []])"));
  EXPECT_EQ(events.back()["usage"]["completion_tokens"], 2);
}

TEST_F(ApiTest, AStreamedCompletionJoinsToTheWholeOne) {
  generator.set_script(byte_tokens("a😀\xff\"\nEN\xe2\x82"));
  const std::string fields = R"("echo": true, "logprobs": 2, "stop": ["END"])";
  const json whole = post(kCompletions, request_with(fields))["choices"][0];
  EXPECT_EQ(whole["text"], "aa😀�\"\nEN�");

  std::string text;
  json logprobs;
  for (const json& event :
       events_of(call(server, kCompletions, request_with(fields + R"(, "stream": true)")))) {
    text += event["choices"].at(0)["text"].get<std::string>();
    for (const auto& member : event["choices"][0]["logprobs"].items()) {
      for (const json& item : member.value()) logprobs[member.key()].push_back(item);
    }
  }
  EXPECT_EQ(whole["text"], text);
  EXPECT_EQ(logprobs, whole["logprobs"]);
}

TEST_F(ApiTest, TokenizesAndDetokenizesRawText) {
  EXPECT_EQ(post("POST /tokenize", R"({"prompt": "a</s>"})"),
            json::parse(R"({"count": 4, "tokens": [256, 260, 97, 257]})"));
  EXPECT_THAT(post("POST /tokenize", R"({"prompt": "", "add_special_tokens": false})")["tokens"],
              IsEmpty());
  EXPECT_EQ(post("POST /detokenize", R"({"tokens": [261, 257, 240]})")["prompt"], "Hello</s>�");
}

TEST_F(ApiTest, TokenizeGivesTheVocabularysSpellingsOnRequest) {
  EXPECT_EQ(post("POST /tokenize", R"({"prompt": "\"</s>", "return_token_strs": true})"),
            json::parse(R"({"count": 4, "tokens": [256, 260, 34, 257],
                            "token_strs": ["<s>", "▁", "<0x22>", "</s>"]})"));
  const json none{{"content", ""}, {"return_token_strs", true}};
  EXPECT_EQ(post("POST /tokenize", none.dump()).at("token_strs"), json::array());
  EXPECT_EQ(call(server, "POST /tokenize", R"({"prompt": "", "return_token_strs": 1})").status,
            400);
}

TEST_F(ApiTest, EveryKindOfMessageReachesTheTemplate) {
  const std::string body = R"({"add_generation_prompt": false,
    "tools": [{"type": "function", "function": {"name": "f"}}],
    "messages": [
      {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
      {"role": "assistant", "content": null, "reasoning_content": "hm",
       "tool_calls": [{"id": "7", "function": {"name": "f", "arguments": "{\"x\":1}"}}]},
      {"role": "tool", "tool_call_id": "7", "content": "</s>"}]})";
  const std::vector<TokenId> tokens = post("POST /tokenize", body)["tokens"];
  EXPECT_EQ(tokenizer.decode(tokens),
            R"(<s>f;<|user|>system:ab<|user|>assistant:hm{"name": "f", "arguments": {"x": 1}})"
            "<|user|>tool:</s>7");
  EXPECT_EQ(std::ranges::count(tokens, kEos), 0);
  post(kChat, body);
  EXPECT_EQ(generator.requests()[0].prompt, tokens);
}

TEST_F(ApiTest, APromptMayFillTheContextButNotExceedIt) {
  json body = {{"prompt", std::vector<TokenId>(FakeGenerator::kContext - 1)}, {"max_tokens", 1e12}};
  EXPECT_EQ(post(kCompletions, body.dump())["usage"]["completion_tokens"], 1);
  body["prompt"].push_back(0);
  EXPECT_EQ(post(kCompletions, body.dump())["choices"][0]["finish_reason"], "length");
  body["prompt"].push_back(0);
  body["stream"] = true;
  const Response response = call(server, kCompletions, body.dump());
  EXPECT_EQ(response.status, 400);
  EXPECT_EQ(json::parse(response.body), json::parse(R"({"error": {
    "message": "prompt is too long: 201 tokens > 200 maximum", "type": "invalid_request_error",
    "param": "prompt", "code": "context_length_exceeded"}})"));
}

TEST_F(ApiTest, NamesTheFieldAtFault) {
  const struct {
    std::string_view target;
    std::string fields;
    const char* param;
    const char* says;
  } cases[] = {
      {kCompletions, R"("prompt": null)", "prompt", "is required"},
      {kCompletions, R"("prompt": "")", "prompt", "empty"},
      {kCompletions, R"("prompt": [])", "prompt", "empty"},
      {kCompletions, R"("prompt": ["a", []])", "prompt[1]", "empty"},
      {kCompletions, R"("prompt": 5)", "prompt", "a string"},
      {kCompletions, R"("prompt": [1, 263])", "prompt[1]", "from 0 to 262"},
      {kCompletions, R"("prompt": [4294967297])", "prompt[0]", "token id"},
      {kCompletions, R"("prompt": [[1, "a"]])", "prompt[0][1]", "token id"},
      {kCompletions, R"("prompt": ["a", "b"], "n": 200)", "prompt", "at most 1"},
      {kCompletions, R"("max_tokens": -1)", "max_tokens", "at least 0"},
      {kCompletions, R"("max_tokens": 1.5)", "max_tokens", "integer"},
      {kCompletions, R"("max_tokens": 1e30)", "max_tokens", "integer"},
      {kCompletions, R"("logprobs": 21)", "logprobs", "0 to 20"},
      {kCompletions, R"("min_tokens": -1)", "min_tokens", "at least 0"},
      {kChat, R"("continue_final_message": true)", "continue_final_message", "an assistant's text"},
      {kChat, R"("messages": [{"role": "user"}])", "messages[0].content", "is required"},
      {kCompletions, R"("suffix": "x")", "suffix", "not supported"},
      {kCompletions, R"("temperature": -1)", "temperature", "at least 0"},
      {kCompletions, R"("temperature": 1e300)", "temperature", "at most"},
      {kCompletions, R"("temperature": "hot")", "temperature", "a number"},
      {kCompletions, R"("top_p": -1)", "top_p", "0"},
      {kCompletions, R"("top_k": -2)", "top_k", "at least -1"},
      {kCompletions, R"("n": 0)", "n", "1 to 256"},
      {kCompletions, R"("stream": "yes")", "stream", "true or false"},
      {kCompletions, R"("stream_options": 1)", "stream_options", "an object"},
      {kCompletions, R"("stop": [1])", "stop[0]", "a string"},
      {kCompletions, R"("stop": ")" + std::string(1025, 'a') + '"', "stop", "1024 bytes"},
      {kCompletions, R"("stop_token_ids": [-1])", "stop_token_ids[0]", "token id"},
      {kCompletions, R"("logit_bias": {"1x": 1})", "logit_bias", "token ids"},
      {kCompletions, R"("logit_bias": {"263": 1})", "logit_bias", "token ids"},
      {kCompletions, R"("logit_bias": {"1": "a"})", "logit_bias.1", "a number"},
      {kChat, R"("messages": [])", "messages", "empty"},
      {kChat, R"("messages": "hi")", "messages", "an array"},
      {kChat, R"("messages": ["hi"])", "messages[0]", "an object"},
      {kChat, R"("messages": [{"role": "king"}])", "messages[0].role", "user"},
      {kChat, R"("messages": [{"role": "user", "content": 1}])", "messages[0].content", "a string"},
      {kChat, R"("messages": [{"role": "user", "content": [{"type": "text"}]}])",
       "messages[0].content[0].text", "is required"},
      {kChat, R"("messages": [{"role": "assistant", "tool_calls": [{}]}])",
       "messages[0].tool_calls[0].function.name", "is required"},
      {kChat, R"("tools": [{"type": "web_search"}])", "tools[0].type", "'function'"},
      {kChat, R"("tool_choice": "required")", "tool_choice", "no tool"},
      {kChat, R"("tool_choice": {"type": "function"})", "tool_choice.function.name", "required"},
      {kChat, R"("response_format": {"type": "yaml"})", "response_format.type", "json_schema"},
      {kChat, R"("structured_outputs": {})", "structured_outputs", "must have"},
      {kChat, R"("guided_regex": "a", "guided_choice": ["a"])", "guided_choice", "combined"},
      {kChat, R"("top_logprobs": 2)", "top_logprobs", "needs logprobs"},
      {kChat, R"("chat_template_kwargs": [])", "chat_template_kwargs", "an object"},
      {kChat, R"("chat_template_kwargs": {"refuse": true})", "messages", "roles must alternate"},
      {"POST /detokenize", R"("tokens": [263])", "tokens[0]", "token id"},
  };
  for (const auto& test : cases) {
    SCOPED_TRACE(test.fields);
    const Response response = call(server, test.target, request_with(test.fields));
    ASSERT_EQ(response.status, 400);
    const json error = json::parse(response.body)["error"];
    EXPECT_EQ(error["param"], test.param);
    EXPECT_THAT(error["message"].get<std::string>(), HasSubstr(test.says));
  }
  EXPECT_THAT(generator.requests(), IsEmpty());
}

}  // namespace
}  // namespace tacit::test
