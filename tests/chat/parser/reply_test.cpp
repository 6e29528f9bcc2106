#include "chat/reply.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "chat/fakes.h"
#include "chat/stop_strings.h"
#include "chat/utf8_decoder.h"

namespace tacit::test {
namespace {

using ::testing::ElementsAre;

TEST(Utf8Decoder, GivesTheSameTextWhereverTheBytesAreCut) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"aé€😀\U0010ffff", "aé€😀\U0010ffff"},
      {"\x80z\xff", "�z�"},
      {"\xf0\x9f\x98z", "�z"},
      {"\xe2\x82\xe2\x82\xac", "�€"},
      {"z\xf0\x9f", "z�"},
      {"\xc0\xaf", "��"},
      {"\xe0\x9f\xbf", "���"},
      {"\xed\xa0\x80", "���"},
      {"\xf0\x8f\xbf\xbf", "����"},
      {"\xf4\x90\x80\x80", "����"},
  };
  for (const auto& [bytes, expected] : cases) {
    for (size_t cut = 0; cut <= bytes.size(); ++cut) {
      Utf8Decoder decoder;
      std::string text = decoder.push(bytes.substr(0, cut));
      text += decoder.push(bytes.substr(cut));
      EXPECT_EQ(text + decoder.finish(), expected) << "cut at " << cut;
    }
  }
}

TEST(StopStrings, HoldsBackOnlyWhatMayStillMatch) {
  StopStrings stops(std::vector<std::string>{"END", ""});
  EXPECT_EQ(stops.push("an E"), "an ");
  EXPECT_EQ(stops.push("N"), "");
  EXPECT_EQ(stops.push("EN"), "EN");
  EXPECT_FALSE(stops.match());
  EXPECT_EQ(stops.finish(), "EN");
}

std::string cut_by_search(const std::string& text, std::vector<std::string> stops) {
  std::ranges::sort(stops, std::greater(), &std::string::size);
  for (size_t end = 1; end <= text.size(); ++end) {
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) return text.substr(0, end - stop.size());
    }
  }
  return text;
}

TEST(StopStrings, AgreesWithAPlainSearchOnSelfOverlappingStrings) {
  std::mt19937 random(1);
  const auto word = [&](size_t length) {
    std::string text;
    while (text.size() < length) text += random() % 3 == 0 ? 'b' : 'a';
    return text;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<std::string> strings = {word(1 + random() % 8), word(4 + random() % 5)};
    const std::string text = word(40);
    const size_t step = 1 + random() % 5;
    StopStrings stops(strings);
    std::string kept;
    for (size_t i = 0; i < text.size(); i += step) kept += stops.push(text.substr(i, step));
    ASSERT_EQ(kept + stops.finish(), cut_by_search(text, strings)) << text;
  }
}

class ReplyTest : public ::testing::Test {
 protected:
  Reply recite(std::vector<TokenId> script, ParserOptions parsing = {}) {
    ReplyRequest request{
        .generation = {.prompt = {kBos}, .max_tokens = 20, .stop_tokens = {kEos, '!'}},
        .parsing = std::move(parsing)};
    generator.set_script(std::move(script));
    Reply whole;
    const auto receive = [&](Reply part) {
      texts.push_back(part.text());
      whole.append(std::move(part));
    };
    generator.submit_together({make_submission(std::move(request), tokenizer, receive)});
    return whole;
  }

  Tokenizer tokenizer = make_tokenizer();
  FakeGenerator generator;
  std::vector<std::string> texts;
};

TEST_F(ReplyTest, AnEmojiOverByteTokensArrivesWhole) {
  const Reply reply = recite(byte_tokens("😀a\xf0"));
  EXPECT_THAT(texts, ElementsAre("", "", "", "😀", "a", "", "�"));
  std::vector<int64_t> offsets(reply.tokens.size());
  std::ranges::transform(reply.tokens, offsets.begin(), &ReplyToken::offset);
  EXPECT_THAT(offsets, ElementsAre(0, 0, 0, 0, 1, 2));
  EXPECT_EQ(reply.end, ReplyEnd::kLength);
}

TEST_F(ReplyTest, AStopStringEndsTheReplyAtTheTokenThatCompletesIt) {
  const Reply reply = recite({kHello, kWorld, kHello}, {.stop_strings = {"lo w"}});
  EXPECT_THAT(texts, ElementsAre(" Hel", "", ""));
  EXPECT_EQ(reply.tokens.size(), 2);
  EXPECT_EQ(reply.end, ReplyEnd::kStop);
}

TEST_F(ReplyTest, AStopStringIsKeptOnRequest) {
  const Reply reply =
      recite({kHello, kWorld}, {.stop_strings = {"lo w"}, .keep_stop_string = true});
  EXPECT_EQ(reply.text(), " Hello w");
  EXPECT_EQ(reply.stop_string, "lo w");
}

TEST_F(ReplyTest, AStopStringWithinTheFewestTokensIsText) {
  EXPECT_EQ(recite(byte_tokens("aaaaaa"), {.stop_strings = {"aa"}, .min_tokens = 3}).text(), "aa");
}

TEST_F(ReplyTest, AStopTokenCountsButAddsNoTextAndReleasesWhatWasHeld) {
  const Reply reply = recite({kHello, '!', kWorld}, {.stop_strings = {"lo w"}});
  EXPECT_EQ(reply.text(), " Hello");
  EXPECT_EQ(reply.tokens.size(), 2);
  EXPECT_EQ(reply.end, ReplyEnd::kStop);
}

TEST_F(ReplyTest, ControlTokensAreSpelledOnlyOnRequest) {
  EXPECT_EQ(recite({kUser, 'a', kEos}).text(), "a");
  EXPECT_EQ(recite({kUser, 'a', kEos}, {.skip_control_tokens = false}).text(), "<|user|>a");
}

TEST_F(ReplyTest, OnlyATextOfItsOwnLosesItsLeadingSpace) {
  EXPECT_EQ(recite({kHello, kWorld}).text(), " Hello world");
  EXPECT_EQ(recite({kBos, kHello, kWorld}, {.starts_text = true}).text(), "Hello world");
  EXPECT_EQ(recite({kSpace, kHello}, {.starts_text = true}).text(), " Hello");
}

TEST_F(ReplyTest, AnEngineErrorEndsItWithTheCause) {
  const Reply reply = recite({'a', FakeGenerator::kFail});
  EXPECT_EQ(reply.end, ReplyEnd::kFailure);
  EXPECT_EQ(reply.failure, "the logits are not finite");
}

}  // namespace
}  // namespace tacit::test
