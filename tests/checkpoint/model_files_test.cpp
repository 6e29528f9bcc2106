#include "checkpoint/model_files.h"

#include <string>

#include "base/files.h"
#include "checkpoint/checkpoint.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

namespace fs = std::filesystem;

class ModelFiles : public ::testing::Test {
 protected:
  // Fills `target` as the hub's client fills a snapshot: with relative links to nameless blobs.
  void link_files(const fs::path& source, const fs::path& target) {
    fs::create_directories(target);
    for (const fs::directory_entry& file : fs::directory_iterator(source)) {
      const fs::path blob = folder.write(fmt::format("blobs/{}", blobs++), read_file(file));
      fs::create_symlink(blob.lexically_relative(target), target / file.path().filename());
    }
  }

  static std::string architecture(const fs::path& path) {
    EXPECT_GT(read_vocabulary(path).size(), 0);
    return Checkpoint::open(path).config().architecture;
  }

  const fs::path shards = data_path("models/glm5-tiny/split");
  const fs::path safetensors = data_path("models/llama-tiny/hf");
  TempDir folder;
  int blobs = 0;
};

TEST_F(ModelFiles, EveryLevelOfTheHubCacheOpens) {
  const fs::path snapshot = folder.path() / "snapshots/new";
  link_files(shards, snapshot / "UD-Q4_K_XL");
  link_files(safetensors, folder.path() / "snapshots/old");
  folder.write("refs/main", "new");
  for (const fs::path& path : {folder.path(), snapshot, snapshot / "UD-Q4_K_XL/",
                               snapshot / "UD-Q4_K_XL/model-bf16-00002-of-00003.gguf"}) {
    EXPECT_EQ(architecture(path), "glm-dsa") << path;
  }
  folder.write("refs/main", "old\n");
  EXPECT_EQ(architecture(folder.path()), "llama");
  fs::remove(folder.path() / "refs/main");
  EXPECT_EQ(architecture(folder.path()), "llama");  // the other lies a level deeper
}

TEST_F(ModelFiles, ALinkWhoseBlobIsGoneIsNamed) {
  link_files(shards, folder.path() / "model");
  const fs::path link = folder.path() / "model/model-bf16-00003-of-00003.gguf";
  fs::remove(fs::canonical(link));
  EXPECT_THAT([&] { Checkpoint::open(link.parent_path()); }, fails_with(link.string(), "No such"));
}

TEST_F(ModelFiles, SubfoldersOfEitherFormatAreFoundOrListed) {
  const fs::path models = folder.path() / "Meine Modelle 模型";
  link_files(safetensors, models / "größe {1}");
  EXPECT_EQ(architecture(models), "llama");
  link_files(shards, models / "BF16");
  link_files(safetensors, models / "other");
  EXPECT_THAT(
      [&] { Checkpoint::open(models); },
      fails_with("several models", "BF16/model-bf16-00001-of-00003.gguf, größe {1}, other"));
}

TEST_F(ModelFiles, AnExtensionMayBeInCapitalsOrAbsent) {
  const fs::path file = data_path("models/qwen3-tiny/model-bf16.gguf");
  fs::create_symlink(file, folder.path() / "MODEL.GGUF");
  fs::create_symlink(file, folder.path() / "sha256-1f2e");
  EXPECT_EQ(architecture(folder.path()), "qwen3");
  EXPECT_EQ(architecture(folder.path() / "sha256-1f2e"), "qwen3");
}

TEST_F(ModelFiles, TextFilesMayComeFromWindows) {
  for (const fs::directory_entry& file : fs::directory_iterator(safetensors)) {
    std::string contents = read_file(file);
    if (has_extension(file, ".json")) {
      for (size_t at = 0; (at = contents.find('\n', at)) != std::string::npos; at += 2) {
        contents.insert(at, "\r");
      }
      contents.insert(0, "\xEF\xBB\xBF");
    }
    folder.write(file.path().filename().native(), contents);
  }
  EXPECT_EQ(Checkpoint::open(folder.path()).fingerprint(),
            Checkpoint::open(safetensors).fingerprint());
}

TEST_F(ModelFiles, ACloneWithoutGitLfsIsNamed) {
  for (const std::string name : {"model.safetensors", "tokenizer.json"}) {
    const fs::path clone = folder.path() / ("without " + name);
    link_files(safetensors, clone);
    folder.write(fs::canonical(clone / name).native(),
                 "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n");
    EXPECT_THAT([&] { Checkpoint::open(clone); }, fails_with(name, "git lfs pull"));
  }
}

}  // namespace
}  // namespace tacit::test
