#include <gmock/gmock.h>

#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf_writer.h"
#include "checkpoint/vocabulary/readers.h"
#include "support/errors.h"
#include "support/files.h"
#include "tokenizer/tokenizer.h"

namespace tacit::test {
namespace {

using Changes = std::map<std::string, std::string>;
using Ids = std::vector<TokenId>;

// Keys lack their "tokenizer.ggml.". An empty value removes its key.
Vocabulary read(Changes values) {
  values.insert({
      {"model", text("gpt2")},
      {"pre", text("gpt-2")},
      {"tokens", array({text("<s>"), text("a"), text("b"), text("ab"), text("ba"), text("▁")})},
      {"token_type", array({u32(3), u32(1), u32(1), u32(1), u32(1), u32(1)})},
      {"merges", array({text("a b")})},
      {"scores", array({f32(0), f32(0), f32(0), f32(-2), f32(-1), f32(0)})},
      {"bos_token_id", u32(0)},
      {"eos_token_id", u32(0)},
      {"unknown_token_id", u32(0)},
  });
  GgufWriter writer;
  for (const auto& [key, value] : values) {
    if (!value.empty()) writer.metadata["tokenizer.ggml." + key] = value;
  }
  const TempDir folder;
  return read_gguf_vocabulary(GgufFile(folder.write("tiny.gguf", writer.bytes())));
}

TEST(VocabularyGguf, FollowsEachSetting) {
  const std::vector<std::tuple<Changes, std::string, Ids>> cases = {
      {{}, "baz", {2, 1}},
      {{{"pre", text("glm4")}}, "ba", {4}},
      {{{"pre", text("smaug-bpe")}}, "ba", {2, 1}},
      {{{"pre", text("refact")},
        {"tokens", array({text("<s>"), text("1"), text("2"), text("12"), text("a"), text("b")})},
        {"merges", array({text("1 2")})}},
       "12",
       {1, 2}},
      {{{"pre", text("llama-bpe")}}, "ab", {0, 3}},
      {{{"pre", text("llama-bpe")}, {"add_bos_token", boolean(false)}}, "ab", {3}},
      {{{"add_eos_token", boolean(true)}, {"bos_token_id", u32(UINT32_MAX)}}, "a", {1, 0}},
      {{{"model", text("llama")}}, "abazz", {0, 5, 1, 4, 0}},
      {{{"model", text("llama")}, {"add_space_prefix", boolean(false)}}, "a", {0, 1}},
  };
  for (const auto& [changes, prompt, expected] : cases) {
    const Tokenizer tokenizer(read(changes));
    EXPECT_EQ(tokenizer.with_boundary_tokens(tokenizer.encode(prompt)), expected) << prompt;
  }
}

TEST(VocabularyGguf, RefusesByName) {
  const std::vector<std::pair<Changes, std::string>> cases = {
      {{{"model", text("bert")}}, "\"bert\""},
      {{{"pre", text("tekken")}}, "tokenizer.ggml.pre is \"tekken\""},
      {{{"pre", ""}}, "tokenizer.ggml.pre is missing"},
      {{{"merges", ""}}, "tokenizer.ggml.merges is missing"},
      {{{"token_type", array({u32(1), u32(7)})}}, "token 1 the unknown type 7"},
      {{{"token_type", array({u32(1)})}}, "1 token types for 6 tokens"},
      {{{"eos_token_id", u32(6)}}, "eos_token_id is 6"},
      {{{"bos_token_id", ""}, {"add_bos_token", boolean(true)}}, "no bos_token_id"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { read(entry.first); }, fails_with("tiny.gguf", entry.second));
  }
}

}  // namespace
}  // namespace tacit::test
