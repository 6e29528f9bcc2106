#include <gmock/gmock.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/vocabulary/readers.h"
#include "support/files.h"
#include "tokenizer/presets.h"
#include "tokenizer/splitter.h"
#include "tokenizer/tokenizer.h"

namespace tacit {
namespace {

using nlohmann::json;
using Ids = std::vector<TokenId>;
using Strings = std::vector<std::string>;

std::string read_fixture(std::string_view relative) {
  return read_file(test::fixture_path(relative));
}

Tokenizer load(std::filesystem::path path) {
  const test::TempDir folder;
  if (path.extension() == ".xz") {
    const std::filesystem::path unpacked = folder.path() / path.stem();
    const std::string command = fmt::format("xz -dc '{}' > '{}'", path.string(), unpacked.string());
    // NOLINTNEXTLINE(bugprone-command-processor): the paths are the test's own.
    if (std::system(command.c_str()) != 0) fail("this failed: {}", command);
    path = unpacked;
  }
  return Tokenizer(path.extension() == ".gguf" ? read_gguf_vocabulary(GgufFile(path))
                                               : read_hf_vocabulary(path));
}

struct VocabularyFile {
  const char* vectors;
  const char* file;
};

class TokenizerVectors : public ::testing::TestWithParam<VocabularyFile> {};

void check_inp_and_out(const Tokenizer& tokenizer, std::string_view name) {
  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  std::string inputs = read_fixture(fmt::format("tokenizers/ggml-vocab-{}.gguf.inp", name));
  std::istringstream outputs(read_fixture(fmt::format("tokenizers/ggml-vocab-{}.gguf.out", name)));
  int count = 0;
  for (std::string line; std::getline(outputs, line); ++count) {
    const std::string text = inputs.substr(0, inputs.find(kSeparator));
    inputs.erase(0, text.size() + kSeparator.size());
    std::istringstream numbers(line);
    const Ids expected{std::istream_iterator<TokenId>(numbers), {}};
    EXPECT_EQ(tokenizer.encode(text), expected) << text;
    EXPECT_EQ(tokenizer.decode(expected), text);
  }
  EXPECT_EQ(count, 46);
}

void check_cases(const Tokenizer& tokenizer, const char* name) {
  const json cases = json::parse(read_fixture("tokenizers/cases.json")).at("cases");
  ASSERT_FALSE(cases.empty());
  for (const json& entry : cases) {
    const auto text = entry.at("text").get<std::string>();
    const json& vectors = entry.at("vocabs").at(name);
    const Ids expected = vectors.value("model_ids", vectors.at("ids").get<Ids>());
    EXPECT_EQ(tokenizer.encode(text), expected) << text;
    EXPECT_EQ(tokenizer.encode(text, ControlTokens::kAsText),
              vectors.value("ids_control_as_text", expected))
        << text;
  }
}

TEST_P(TokenizerVectors, Match) {
  SKIP_WITHOUT_FIXTURES();
  const Tokenizer tokenizer = load(test::fixture_path("tokenizers") / GetParam().file);
  check_inp_and_out(tokenizer, GetParam().vectors);
  check_cases(tokenizer, GetParam().vectors);
}

constexpr VocabularyFile kFiles[] = {
    {"glm4", "ggml-vocab-glm4.gguf.xz"},
    {"deepseek-v3", "ggml-vocab-deepseek-v3.gguf.xz"},
    {"deepseek-v3", "deepseek-v3.tokenizer.json.xz"},
    {"qwen2", "ggml-vocab-qwen2.gguf.xz"},
    {"qwen2", "qwen3.tokenizer.json.xz"},
    {"llama-bpe", "ggml-vocab-llama-bpe.gguf.xz"},
    {"gpt-2", "ggml-vocab-gpt-2.gguf"},
    {"starcoder", "ggml-vocab-starcoder.gguf"},
    {"llama-spm", "ggml-vocab-llama-spm.gguf"},
};

INSTANTIATE_TEST_SUITE_P(, TokenizerVectors, ::testing::ValuesIn(kFiles), [](const auto& instance) {
  std::string name = instance.param.file;
  std::ranges::replace_if(name, [](char c) { return c == '-' || c == '.'; }, '_');
  return name;
});

Strings split(const Strings& patterns, const std::string& text) {
  Strings pieces;
  Splitter(patterns).split(text, [&](std::string_view piece) { pieces.emplace_back(piece); });
  return pieces;
}

TEST(SplitVectors, MatchForPublishedPatternsAndPresets) {
  SKIP_WITHOUT_FIXTURES();
  const json published = json::parse(read_fixture("tokenizers/patterns.json"));
  const json cases = json::parse(read_fixture("tokenizers/cases.json")).at("cases");
  ASSERT_TRUE(published.contains("kimi-k2"));
  for (const auto& [name, patterns] : published.items()) {
    for (const json& entry : cases) {
      const auto text = entry.at("text").get<std::string>();
      const auto expected = entry.at("pieces").at(name).get<Strings>();
      EXPECT_EQ(split(patterns.get<Strings>(), text), expected) << name;
      EXPECT_EQ(split(find_tokenizer_preset(name).value().split_patterns, text), expected) << name;
    }
  }
}

TEST(TinyModelVectors, MatchInBothFormats) {
  SKIP_WITHOUT_FIXTURES();
  const json cases = json::parse(read_fixture("models/tokenizer-cases.json"));
  ASSERT_FALSE(cases.empty());
  for (const char* model : {"glm5-tiny", "glm52-tiny", "llama-tiny", "qwen2-tiny", "qwen3-tiny"}) {
    for (const char* file : {"model-bf16.gguf", "hf"}) {
      const Tokenizer tokenizer = load(test::fixture_path("models") / model / file);
      for (const json& entry : cases) {
        const auto text = entry.at("text").get<std::string>();
        EXPECT_EQ(tokenizer.encode(text), entry.at("ids").get<Ids>()) << model << '/' << file;
        EXPECT_EQ(tokenizer.decode(entry.at("ids").get<Ids>()), text);
      }
    }
  }
}

}  // namespace
}  // namespace tacit
