#include "checkpoint/hub/name.h"

#include <gmock/gmock.h>

#include "support/errors.h"

namespace tacit {
namespace {

HubName parse_name(std::string_view text) {
  return parse_hub_name(text, "https://mirror.example/hub").value();
}

TEST(HubName, ReadsNamesAndPastedLinks) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"o/r@main:Q8_0", "o/r:Q8_0"},
      {"o/r@refs/pr/1:a/b.gguf", "o/r@refs/pr/1:a/b.gguf"},
      {"hf.co/o/r:Q8_0", "o/r:Q8_0"},
      {"hf.co/o/r:a/b.gguf", "o/r:a/b.gguf"},
      {"huggingface.co/o/r/", "o/r"},
      {"http://www.HuggingFace.co/o/r.git", "o/r"},
      {"https://huggingface.co/o/r?local-app=vllm#usage", "o/r"},
      {"https://huggingface.co/o/r?a=b&show_file_info=Q8%2Fm.gguf", "o/r:Q8/m.gguf"},
      {"https://huggingface.co/o/r/tree/main", "o/r"},
      {"https://huggingface.co/o/r/tree/v1.0/UD-Q4_K_XL/?a=b", "o/r@v1.0:UD-Q4_K_XL"},
      {"https://huggingface.co/o/r/tree/refs%2Fpr%2F2/Q8_0", "o/r@refs/pr/2:Q8_0"},
      {"https://huggingface.co/o/r/blob/refs/pr/2/m.gguf", "o/r@refs/pr/2:m.gguf"},
      {"https://huggingface.co/o/r/blob/main/config.json#L3", "o/r"},
      {"https://huggingface.co/o/r/commit/abc1234", "o/r@abc1234"},
      {"https://hf.co/o/r/resolve/main/a%20b/m%231.gguf?download=true", "o/r:a b/m#1.gguf"},
      {"https://mirror.example/hub/o/r/raw/dev/model.safetensors", "o/r@dev"},
      {"hf://o/r@dev/Q8_0/m.gguf", "o/r@dev:Q8_0/m.gguf"},
      {"hf://models/o/r@refs/pr/3/config.json", "o/r@refs/pr/3"},
  };
  for (const auto& [text, name] : cases) EXPECT_EQ(parse_name(text).text(), name) << text;
}

TEST(HubName, RefusesWhatNamesNoModel) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"https://huggingface.co.example/o/r", "HF_ENDPOINT"},
      {"https://huggingface.co/o", "not a link to a model"},
      {"https://huggingface.co/datasets/o/r", "not a link to a model"},
      {"https://huggingface.co/o/r/discussions/4", "not a link to a model"},
      {"https://huggingface.co/o/r/blob/main/a%0A.gguf", "not a link to a model"},
      {"https://huggingface.co/o/r/tree/..%2F..%2Fx", "cannot be a branch"},
      {"o/r@", "cannot be a branch"},
      {"o/r@/etc", "cannot be a branch"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { parse_name(entry.first); }, test::fails_with(entry.second)) << entry.first;
  }
  EXPECT_THAT([] { at_revision(parse_name("o/r@a"), "b"); }, test::fails_with("two revisions"));
}

}  // namespace
}  // namespace tacit
