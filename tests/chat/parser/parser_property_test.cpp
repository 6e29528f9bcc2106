#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <random>

#include "chat/json.h"
#include "chat/markup.h"
#include "chat/utf8_decoder.h"
#include "chat/white_space.h"

namespace tacit::test {
namespace {

using Shape = CallSyntax::Shape;

// How a family writes calls, stated apart from the parser's own tables. In `call`, {0} is the name,
// {1} the arguments and {2} the number. In `member`, {0} is the key, {1} the value and {2} whether
// that is a string.
struct Family {
  const char* name;
  const char* evidence;
  const char* call;
  const char* member = nullptr;  // if none, the arguments are JSON
  const char* before = "";
  const char* between = "";
  const char* after = "";
  size_t most_calls = 3;
};

const Family kFamilies[] = {
    {"Glm", "<arg_key>", "<tool_call>{0}{1}</tool_call>",
     "<arg_key>{0}</arg_key><arg_value>{1}</arg_value>"},
    {"Glm45", "</arg_key>\n<arg_value>", "\n<tool_call>{0}\n{1}</tool_call>",
     "<arg_key>{0}</arg_key>\n<arg_value>{1}</arg_value>\n"},
    {"DeepSeek3", "'```' + '<｜tool▁call▁end｜>'",
     "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{0}\n```json\n{1}\n```<｜tool▁call▁end｜>",
     nullptr, "<｜tool▁calls▁begin｜>", "\n", "<｜tool▁calls▁end｜>"},
    {"DeepSeek31", "<｜tool▁call▁begin｜>",
     "<｜tool▁call▁begin｜>{0}<｜tool▁sep｜>{1}<｜tool▁call▁end｜>", nullptr,
     "<｜tool▁calls▁begin｜>", "", "<｜tool▁calls▁end｜>"},
    {"DeepSeek32", "｜DSML｜", "<｜DSML｜invoke name=\"{0}\">\n{1}</｜DSML｜invoke>",
     "<｜DSML｜parameter name=\"{0}\" string=\"{2}\">{1}</｜DSML｜parameter>\n",
     "\n\n<｜DSML｜function_calls>\n", "\n", "\n</｜DSML｜function_calls>"},
    {"Kimi", "<|tool_call_begin|>",
     "<|tool_call_begin|>functions.{0}:{2}<|tool_call_argument_begin|>{1}<|tool_call_end|>",
     nullptr, "<|tool_calls_section_begin|>", "", "<|tool_calls_section_end|>"},
    {"QwenCoder", "<parameter=", "<tool_call>\n<function={0}>\n{1}</function>",
     "<parameter={0}>\n{1}\n</parameter>\n", "\n\n", "\n</tool_call>\n", "\n</tool_call>"},
    {"Hermes", "<tool_call>",
     "\n<tool_call>\n{{\"name\": \"{0}\", \"arguments\": {1}}}\n</tool_call>"},
    {"Granite", "<|tool_call|>", R"({{"name": "{0}", "arguments": {1}}})", nullptr,
     "<|tool_call|>[", ", ", "]"},
    {"Granite31", "<|tool_call|>", R"({{"arguments": {1}, "name": "{0}"}})", nullptr,
     "<tool_call>[", ", ", "]"},
    {"Llama", R"("parameters": )", R"({{"name": "{0}", "parameters": {1}}})", nullptr, "", "", "",
     1},
};

// Stand around what the model writes in ordinary tokens, whatever it spells.
constexpr char kBeginPlain = '\x0e';
constexpr char kEndPlain = '\x0f';

std::string plain(std::string_view text) {
  return kBeginPlain + std::string(text) + kEndPlain;
}

struct Sample {
  std::string reasoning;
  std::string text;
  std::vector<std::pair<std::string, Json>> calls;
  std::vector<TokenId> tokens;    // each byte is one
  std::vector<size_t> call_ends;  // how many tokens it takes to end each call
  ParserOptions options;
};

class ParserProperty : public ::testing::TestWithParam<std::tuple<Family, Markers>> {
 protected:
  size_t below(size_t limit) { return random() % limit; }

  // Markup in it is always followed by a full stop. In a vocabulary without its tokens, a closing
  // marker that is followed by an opening one cannot be told from the real thing.
  std::string random_string() {
    static const std::vector<std::string> kPieces = {"a",
                                                     "42",
                                                     " ",
                                                     "    ",
                                                     "\n",
                                                     "\t",
                                                     "\"",
                                                     "\\",
                                                     "{",
                                                     "}",
                                                     "]",
                                                     ",",
                                                     ":",
                                                     "<",
                                                     ">",
                                                     "</",
                                                     "é",
                                                     "😀",
                                                     "\x01",
                                                     "null",
                                                     "true",
                                                     "```",
                                                     "</think>.",
                                                     "<tool_call>.",
                                                     "</tool_call>.",
                                                     "<arg_key>.",
                                                     "</arg_value>.",
                                                     "</parameter>.",
                                                     "<|user|>.",
                                                     "<|tool_call_end|>.",
                                                     "<|tool_call|>.",
                                                     "</｜DSML｜parameter>.",
                                                     "<｜tool▁call▁end｜>."};
    std::string text;
    for (size_t count = below(6); count > 0; --count) text += kPieces[below(kPieces.size())];
    return text;
  }

  Json random_value(int depth = 0) {
    switch (below(depth < 2 ? 8 : 6)) {
      case 0:
        return static_cast<int>(below(2000)) - 1000;
      case 1:
        return static_cast<double>(below(64)) / 8;
      case 2:
        return below(3) == 0 ? Json() : Json(below(2) == 0);
      case 6:
        return below(3) == 0 ? Json::array() : Json::array({random_value(depth + 1), 1});
      case 7:
        return below(3) == 0 ? Json::object() : Json{{random_string(), random_value(depth + 1)}};
      default:
        return random_string();
    }
  }

  std::string spelled(const Json& arguments) {
    if (family.member == nullptr) return plain(arguments.dump(below(2) == 0 ? -1 : 1));
    std::string text;
    for (const auto& item : arguments.items()) {
      const Json& value = item.value();
      text += fmt::format(fmt::runtime(family.member), item.key(),
                          plain(value.is_string() ? value.get<std::string>() : value.dump()),
                          value.is_string());
    }
    return text;
  }

  std::vector<TokenId> encode(std::string_view marked) const {
    std::string text;
    std::vector<TextRange> ranges;
    for (const char c : marked) {
      if (c == kBeginPlain) ranges.push_back({text.size(), 0});
      if (c == kEndPlain) ranges.back().end = text.size();
      if (c != kBeginPlain && c != kEndPlain) text += c;
    }
    return tokenizer.encode(text, ranges);
  }

  // With `plain_words`, its strings hold no markup.
  Sample random_sample(bool plain_words = false) {
    Sample sample{.reasoning = below(2) == 0 ? "I wonder 😀 <" : ""};
    if (family.most_calls > 1 && below(2) == 0) sample.text = "Let's <see>,\n\né";
    std::string output = sample.reasoning + "</think>" + sample.text + family.before;
    std::vector<Tool> tools;
    for (size_t i = 0, count = 1 + below(family.most_calls); i < count; ++i) {
      Json arguments = Json::object();
      Json schema = Json::object();
      for (size_t k = below(4); k > 0; --k) {
        const std::string key = fmt::format("key_{}", k);
        Json& value = arguments[key] = random_value();
        if (plain_words && value.dump().find('<') != std::string::npos) value = " a\n";
        schema["properties"][key]["type"] = value.type_name();
      }
      const std::string name = fmt::format("mcp__tool-{}", i);
      tools.push_back(tool(name, schema.dump()));
      sample.calls.emplace_back(name, arguments);
      if (i > 0) output += family.between;
      output += fmt::format(fmt::runtime(family.call), name, spelled(arguments), i);
      sample.call_ends.push_back(encode(output).size());
    }
    sample.tokens = encode(output + family.after + "<|user|>");
    sample.options = {.reasoning = ParserOptions::Reasoning::kOpen,
                      .calls = &find_call_syntax(family.evidence),
                      .tools = std::make_shared<ToolTypes>(tools)};
    return sample;
  }

  static Reply parse(const Sample& sample, const Tokenizer& with, std::span<const TokenId> tokens) {
    std::vector<Reply> parts = recite_parts({.parsing = sample.options}, with, tokens);
    for (const Reply& part : parts) {
      for (const Segment& piece : part.segments) EXPECT_EQ(piece.text, to_valid_utf8(piece.text));
    }
    return joined(std::move(parts));
  }

  // The same output, with its bytes gathered into tokens of random lengths.
  Reply parse_regrouped(const Sample& sample) {
    std::vector<std::string> words;
    std::vector<TokenId> tokens;
    bool in_word = false;
    for (const TokenId token : sample.tokens) {
      if (token >= 256) {
        tokens.push_back(token);
      } else if (in_word && below(5) > 0) {
        words.back() += static_cast<char>(token);
      } else {
        tokens.push_back(static_cast<TokenId>(tokenizer.size() + std::ssize(words)));
        words.emplace_back(1, static_cast<char>(token));
      }
      in_word = token < 256;
    }
    return parse(sample, markup_tokenizer(markers, words), tokens);
  }

  Family family = std::get<0>(GetParam());
  Markers markers = std::get<1>(GetParam());
  Tokenizer tokenizer = markup_tokenizer(markers);
  std::mt19937 random{1};
};

TEST_P(ParserProperty, GivesBackRandomCallsHoweverTheyAreSplit) {
  for (int trial = 0; trial < 100; ++trial) {
    const Sample sample = random_sample();
    SCOPED_TRACE(tokenizer.decode(sample.tokens));
    const Reply reply = parse(sample, tokenizer, sample.tokens);
    const Message message = reply.to_message();
    ASSERT_EQ(reply.end, ReplyEnd::kCalls);
    ASSERT_EQ(message.reasoning.value_or(""), sample.reasoning);
    ASSERT_EQ(message.content, sample.text);
    ASSERT_EQ(message.tool_calls.size(), sample.calls.size());
    for (size_t i = 0; i < sample.calls.size(); ++i) {
      const ToolCall& call = message.tool_calls[i];
      ASSERT_FALSE(call.id.empty());
      ASSERT_EQ(call.name, sample.calls[i].first);
      ASSERT_EQ(try_parse_json(call.arguments), sample.calls[i].second) << call.arguments;
    }
    ASSERT_EQ(outline(parse_regrouped(sample)), outline(reply));
  }
}

TEST_P(ParserProperty, NoCutPassesAPartialCallOffAsWhole) {
  for (int trial = 0; trial < 6; ++trial) {
    const Sample sample = random_sample();
    for (size_t size = 0; size < sample.tokens.size(); ++size) {
      const auto tokens = std::span(sample.tokens).first(size);
      SCOPED_TRACE(tokenizer.decode(tokens));
      const Reply reply = parse(sample, tokenizer, tokens);
      ASSERT_EQ(reply.end, ReplyEnd::kLength);
      size_t index = 0;
      for (const Segment& call : reply.segments) {
        if (call.kind != Segment::Kind::kCall) continue;
        ASSERT_EQ(call.name, sample.calls[index].first);
        // Qwen's "</function>" may yet be part of a value while its "</tool_call>" is not whole.
        const size_t end = sample.call_ends[index];
        const bool may_wait = sample.options.calls->padded_values && size > end + 1 &&
                              size < end + encode(family.after).size();
        if (!may_wait) {
          ASSERT_EQ(call.ends_call, size >= end);
        }
        ASSERT_EQ(try_parse_json(call.text).has_value(), call.ends_call) << call.text;
        ++index;
      }
    }
  }
}

TEST_P(ParserProperty, NoEndOfTurnPassesAPartialValueOffAsWhole) {
  for (int trial = 0; trial < 6; ++trial) {
    const Sample sample = random_sample(/*plain_words=*/true);
    for (size_t size = 0; size < sample.tokens.size(); ++size) {
      std::vector<TokenId> tokens(sample.tokens.begin(), sample.tokens.begin() + size);
      tokens.push_back(sample.tokens.back());
      SCOPED_TRACE(tokenizer.decode(tokens));
      const Reply reply = parse(sample, tokenizer, tokens);
      size_t index = 0;
      for (const Segment& call : reply.segments) {
        if (call.kind != Segment::Kind::kCall) continue;
        const Json& meant = sample.calls[index++].second;
        const Json arguments = try_parse_json(call.text).value_or(Json::object());
        ASSERT_EQ(is_json_object(call.text), call.ends_call) << call.text;
        ASSERT_TRUE(call.ends_call || reply.end == ReplyEnd::kLength);
        for (const auto& item : arguments.items()) ASSERT_EQ(item.value(), meant.at(item.key()));
      }
    }
  }
}

// Where each marker lies in a text.
std::vector<TextRange> markers_in(const std::string& text) {
  std::vector<TextRange> found;
  for (size_t begin = 0; (begin = text.find('<', begin)) != std::string::npos; ++begin) {
    // A tag that holds a name loses only what comes before that.
    const size_t end = text.find_first_of(" =>", begin);
    if (end != std::string::npos) found.push_back({begin, text[end] == ' ' ? end : end + 1});
  }
  return found;
}

TEST_P(ParserProperty, MendsAnyOneMarkerThatIsDroppedOrDoubled) {
  for (int trial = 0; trial < 12; ++trial) {
    Sample sample = random_sample(/*plain_words=*/true);
    const std::string text = tokenizer.decode(sample.tokens);
    for (const auto& [begin, end] : markers_in(text)) {
      const std::string marker = text.substr(begin, end - begin);
      if (marker == "<|user|>" || marker.starts_with("<see") || marker.starts_with("<<")) continue;
      for (const bool doubles : {false, true}) {
        // A tag that has a line to itself is dropped with that line.
        const bool has_line = sample.options.calls->padded_values && begin > 0 &&
                              text[begin - 1] == '\n' && text[end] == '\n';
        const std::string slipped =
            doubles ? text.substr(0, end) + text.substr(begin)
                    : text.substr(0, begin) + text.substr(end + (has_line ? 1 : 0));
        SCOPED_TRACE(slipped);
        const Reply reply = parse(sample, tokenizer, tokenizer.encode(slipped));
        std::vector<std::pair<std::string, Json>> calls;
        for (const ToolCall& call : reply.to_message().tool_calls) {
          calls.emplace_back(call.name, arguments_object(call.arguments));
        }
        // A bare list may be an answer in JSON, as may an object after other text.
        const Shape shape = sample.options.calls->shape;
        const bool is_thought = marker == "</think>";
        if (!doubles && (is_thought ? family.most_calls == 1 && !sample.reasoning.empty()
                                    : shape == Shape::kJsonList)) {
          ASSERT_THAT(calls, ::testing::IsEmpty());
          continue;
        }
        // In ordinary tokens, this is just how a value that starts or ends with the tag is written.
        if (doubles && markers == Markers::kText && !sample.options.calls->padded_values &&
            (marker == sample.options.calls->markers.open_value ||
             marker == sample.options.calls->markers.close_value)) {
          ASSERT_EQ(calls.size(), sample.calls.size());
          continue;
        }
        ASSERT_EQ(calls, sample.calls) << outline(reply);
        ASSERT_EQ(reply.end, ReplyEnd::kCalls);
        if (doubles || !is_thought) {
          ASSERT_EQ(trimmed(reply.text()), sample.text);
        }
      }
    }
  }
}

// Numbers stand for what a model has to say, among markup in no order.
TEST_P(ParserProperty, NothingInNoiseVanishes) {
  Sample sample = random_sample();
  const std::string output =
      tokenizer.decode(std::span(sample.tokens).first(sample.tokens.size() - 1));
  for (int trial = 0; trial < 300; ++trial) {
    std::string text;
    for (int word = 0; word < 4; ++word) {
      const size_t begin = word == 0 ? 0 : below(output.size());
      text += to_valid_utf8(output.substr(begin, below(output.size()))) + fmt::format("§{}", word);
    }
    std::vector<TokenId> tokens = tokenizer.encode(text);
    std::erase(tokens, *tokenizer.find_special("<|user|>"));
    if (below(2) == 0) tokens.push_back(sample.tokens.back());
    const Reply reply = parse(sample, tokenizer, tokens);
    for (int word = 0; word < 4; ++word) {
      ASSERT_THAT(outline(reply), ::testing::HasSubstr(fmt::format("§{}", word))) << text;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, ParserProperty,
                         ::testing::Combine(::testing::ValuesIn(kFamilies),
                                            ::testing::Values(Markers::kTokens, Markers::kText)),
                         [](const auto& test) {
                           const bool by_id = std::get<1>(test.param) == Markers::kTokens;
                           return std::get<0>(test.param).name +
                                  std::string(by_id ? "ById" : "ByText");
                         });

}  // namespace
}  // namespace tacit::test
