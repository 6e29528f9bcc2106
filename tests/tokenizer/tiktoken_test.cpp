#include <gmock/gmock.h>

#include "checkpoint/checkpoint.h"
#include "support/errors.h"
#include "support/files.h"
#include "tokenizer/tokenizer.h"

namespace tacit {
namespace {

using test::fails_with;
using ::testing::ElementsAre;

// a, b, c, a space, bc, ab, abc, ccc, which no merge makes, and the byte 0xFF.
constexpr const char* kRanks =
    "YQ== 0\r\nYg== 1\nYw== 2\nIA== 3\nYmM= 4\nYWI= 5\n\nYWJj 6\nY2Nj 7\n/w== 8";
constexpr const char* kConfig = R"({"bos_token": "[BOS]", "added_tokens_decoder": {
  "9": {"content": "[BOS]", "special": true}, "11": {"content": "<think>", "special": false}}})";

Vocabulary read_ranks(std::string_view ranks) {
  const test::TempDir folder;
  folder.write("tokenizer_config.json", kConfig);
  return read_vocabulary(folder.write("tiktoken.model", ranks));
}

TEST(Tiktoken, MergesThePairThatMakesTheLowestRank) {
  const Tokenizer tokenizer(read_ranks(kRanks));
  EXPECT_THAT(tokenizer.encode("abcab"), ElementsAre(6, 5));
  EXPECT_THAT(tokenizer.encode("ccc cccc"), ElementsAre(7, 3, 2, 2, 2, 2));
  EXPECT_EQ(tokenizer.decode(std::vector<TokenId>{6, 3, 8}), "abc \xFF");
}

TEST(Tiktoken, TakesItsSpecialTokensFromTheConfig) {
  const Vocabulary vocabulary = read_ranks(kRanks);
  EXPECT_EQ(vocabulary.bos, 9);
  EXPECT_THAT(vocabulary.prompt_prefix, ElementsAre());
  EXPECT_THAT(Tokenizer(vocabulary).encode("[BOS]a<think>"), ElementsAre(9, 0, 11));

  const test::TempDir folder;
  const auto alone = folder.write("tiktoken.model", kRanks);
  EXPECT_THAT([&] { read_vocabulary(alone); }, fails_with("tokenizer_config.json", "No such file"));
}

TEST(Tiktoken, NamesDamage) {
  const std::pair<const char*, const char*> cases[] = {
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"\n", "no tokens"},
      {"YQ== 0\nYg==\n", "line 2 is not a token"},
      {"YQ== 0\nY!== 1\n", "line 2 is not a token"},
      {"YQ== -1\n", "line 1 is not a token"},
      {"YQ== 0 0\n", "line 1 is not a token"},
      {"YQ== 0\nYg== 0\n", "line 2 repeats the rank 0"},
      {"YQ== 4000000000\n", "far beyond the number of tokens"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { read_ranks(bad.first); }, fails_with("tiktoken.model", bad.second));
  }
}

}  // namespace
}  // namespace tacit
