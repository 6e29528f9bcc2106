#include "checkpoint/hub/hub.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <semaphore>
#include <thread>

#include "base/files.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf_writer.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/headers.h"
#include "hub/mock_hub.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;
using test::fails_with;
using test::Reply;
using test::Request;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr const char* kWeights = "0123456789abcdefghij";

void replace(std::string& text, const std::string& from, const std::string& to) {
  if (const size_t at = text.find(from); at != std::string::npos) text.replace(at, from.size(), to);
}

class Hub : public ::testing::Test {
 protected:
  Hub() {
    setenv("no_proxy", "*", 1);
    mock.files = {{"m-Q8_0.gguf", kWeights}};
  }

  fs::path resolve(std::string_view model = "owner/repo",
                   ModelPart part = ModelPart::kWhole) const {
    return resolve_model(model, part, settings);
  }

  fs::path pull(std::string_view model = "owner/repo") const { return pull_model(model, settings); }

  // As the official client and our first release leave a cache.
  void forget_listings() const { ASSERT_GT(fs::remove_all(repository() / ".tacit-listings-1"), 0); }

  std::vector<fs::path> blobs() const {
    return {fs::directory_iterator(repository() / "blobs"), {}};
  }

  fs::path repository() const { return cache.path() / "models--owner--repo"; }
  fs::path snapshot() const { return repository() / "snapshots" / mock.commit; }
  fs::path blob() const { return repository() / "blobs" / test::sha256(kWeights); }

  void leave_partial(std::string_view contents) const {
    cache.write(blob().lexically_relative(cache.path()).string() + ".incomplete", contents);
  }

  std::vector<size_t> first_bytes() {
    std::vector<size_t> result;
    for (const Request& request : mock.storage.take_requests())
      result.push_back(request.first_byte);
    return result;
  }

  void publish_safetensors() {
    for (const char* path :
         {"tokenizer.json", "tokenizer_config.json", "README.md", "chat_template.jinja",
          "chat_template.json", "additional_chat_templates/tool_use.jinja", "model-1.safetensors",
          "model-2.safetensors", "consolidated.safetensors", "onnx/config.json"}) {
      mock.files[path] = fmt::format("contents of {}", path);
    }
    mock.files["config.json"] = read_file(test::data_path("models/llama-tiny/hf/config.json"));
    mock.files["generation_config.json"] = "";
    mock.files["model.safetensors.index.json"] =
        R"({"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}})";
  }

  void publish_quants() {
    mock.files.clear();
    for (const char* path : {"Qwen3-Q4_K.gguf", "Qwen3-Q4_K_M.gguf", "Qwen3-IQ4_XS.gguf",
                             "größe #1.f16.gguf", "UD-Q4_K_XL/Qwen3-UD-Q4_K_XL-00001-of-00002.gguf",
                             "UD-Q4_K_XL/Qwen3-UD-Q4_K_XL-00002-of-00002.gguf", "a-Q8_0.gguf",
                             "b-Q8_0.gguf", "mmproj-F16.gguf", "Qwen3-Q2_K-00002-of-00002.gguf"}) {
      mock.files[path] = fmt::format("contents of {}", path);
    }
  }

  test::TempDir cache;
  test::MockHub mock;
  HubSettings settings{.endpoint = mock.hub.url(),
                       .cache = cache.path(),
                       .attempts = 3,
                       .first_retry_delay = std::chrono::milliseconds(1)};
};

TEST_F(Hub, PathsNeverReachTheHub) {
  const fs::path before = fs::current_path();
  fs::current_path(cache.path());
  cache.write("local/model", "");
  EXPECT_EQ(resolve("local/model"), "local/model");
  for (const char* path : {"", "x", "models/x.gguf", "local/typo", "/a/b", "./a", "../a", "a/b/c",
                           "a/", "a/b:", "~/a", "a b/c", "a--b/c", "a/b?c"}) {
    EXPECT_THAT([&] { resolve(path); }, fails_with(path, "no such file"));
  }
  fs::current_path(before);
  EXPECT_THAT(mock.hub.take_requests(), IsEmpty());
}

TEST_F(Hub, LaysOutTheCacheAsTheOfficialClientDoes) {
  EXPECT_EQ(resolve(), snapshot() / "m-Q8_0.gguf");
  EXPECT_EQ(fs::read_symlink(snapshot() / "m-Q8_0.gguf"), "../../blobs" / blob().filename());
  EXPECT_EQ(read_file(blob()), kWeights);
  EXPECT_EQ(read_file(repository() / "refs/main"), mock.commit);
  EXPECT_TRUE(exists(cache.path() / ".locks/models--owner--repo" / blob().filename() += ".lock"));
}

TEST_F(Hub, DownloadsOnlyWhatIsNeeded) {
  publish_safetensors();
  EXPECT_EQ(resolve("owner/repo", ModelPart::kVocabulary), snapshot() / "tokenizer.json");
  EXPECT_THAT(files_in_snapshot(snapshot()),
              ElementsAre("tokenizer.json", "tokenizer_config.json"));
  EXPECT_EQ(resolve(), snapshot());
  EXPECT_THAT(
      files_in_snapshot(snapshot()),
      ElementsAre("additional_chat_templates/tool_use.jinja", "chat_template.jinja",
                  "chat_template.json", "config.json", "generation_config.json",
                  "model-1.safetensors", "model-2.safetensors", "model.safetensors.index.json",
                  "tokenizer.json", "tokenizer_config.json"));
  for (const std::string& path : files_in_snapshot(snapshot())) {
    EXPECT_EQ(read_file(snapshot() / path), mock.files.at(path));
  }
}

TEST_F(Hub, LeavesOutShardsThatHoldOnlyAVisionTower) {
  publish_safetensors();
  mock.files["config.json"] = read_file(test::data_path("models/qwen35moe/hf/config.json"));
  mock.files["model.safetensors.index.json"] = R"({"weight_map": {"a": "model-1.safetensors",
      "model.visual.a": "model-1.safetensors", "model.visual.b": "model-2.safetensors"}})";
  EXPECT_EQ(resolve(), snapshot());
  EXPECT_TRUE(exists(snapshot() / "model-1.safetensors"));
  EXPECT_FALSE(exists(snapshot() / "model-2.safetensors"));
}

TEST_F(Hub, RefusesAnUnsupportedModelBeforeItsWeights) {
  publish_safetensors();
  mock.files["config.json"] = R"({"model_type": "gemma3"})";
  EXPECT_THAT([&] { resolve(); }, fails_with("config.json", "model_type is gemma3"));
  EXPECT_THAT(mock.storage.take_requests(), IsEmpty());
}

TEST_F(Hub, RefusesTheTypesOfIkLlamaCppBeforeTheDownload) {
  const test::GgufWriter shard{.tensors = {{"blk.0.ffn_up_exps.weight", {256}, 139}}};
  mock.files = {{"m-IQ4_K.gguf", shard.bytes()}};
  EXPECT_THAT([&] { resolve(); }, fails_with("type IQ4_K, which only ik_llama.cpp runs"));
  EXPECT_THAT(mock.storage.take_requests(), SizeIs(1));

  mock.files = {{"m-Q4_X-00001-of-00002.gguf", kWeights},
                {"m-Q4_X-00002-of-00002.gguf", shard.bytes() + std::string(3 << 20, 'x')}};
  EXPECT_THAT([&] { resolve(); }, fails_with("blk.0.ffn_up_exps.weight has the type IQ4_K"));
  EXPECT_THAT(mock.storage.take_requests(), SizeIs(1));
  EXPECT_FALSE(fs::exists(snapshot()));
}

TEST_F(Hub, OpensAGgufFromItsHeadersAloneAndKeepsNothing) {
  const fs::path local = test::data_path("models/glm5-tiny/split");
  mock.files.clear();
  for (const fs::path& shard : fs::directory_iterator(local)) {
    mock.files["BF16/" + shard.filename().string()] = read_file(shard);
  }
  std::optional<GgufHeaders> headers = fetch_gguf_headers("owner/repo:BF16", settings);
  const fs::path folder = *headers.value().folder;
  const Checkpoint remote = Checkpoint::open(headers.value().first_shard);
  headers.reset();
  const Checkpoint whole = Checkpoint::open(local);
  EXPECT_TRUE(remote.config() == whole.config());
  EXPECT_EQ(remote.stored_tensors().size(), whole.stored_tensors().size());
  EXPECT_NE(remote.fingerprint(), whole.fingerprint());  // the weights were not fetched
  EXPECT_FALSE(fs::exists(folder));
  EXPECT_FALSE(fs::exists(snapshot()));

  resolve("owner/repo:BF16");
  EXPECT_FALSE(fetch_gguf_headers("owner/repo:BF16", settings));
  EXPECT_THAT([&] { fetch_gguf_headers("owner/repo:Q4_K", settings); },
              fails_with("owner/repo", "BF16"));
}

TEST_F(Hub, MatchesAQuantExactly) {
  publish_quants();
  const fs::path first = snapshot() / "UD-Q4_K_XL/Qwen3-UD-Q4_K_XL-00001-of-00002.gguf";
  EXPECT_EQ(resolve("owner/repo:ud-q4_k_xl", ModelPart::kVocabulary), first);
  EXPECT_THAT(files_in_snapshot(snapshot()), SizeIs(1));
  EXPECT_EQ(resolve("owner/repo:UD-Q4_K_XL"), first);
  EXPECT_THAT(files_in_snapshot(snapshot()), SizeIs(2));
  EXPECT_EQ(resolve("owner/repo:Q4_K"), snapshot() / "Qwen3-Q4_K.gguf");
  EXPECT_EQ(resolve("owner/repo:F16"), snapshot() / "größe #1.f16.gguf");
  EXPECT_EQ(resolve("owner/repo:b-Q8_0"), snapshot() / "b-Q8_0.gguf");
}

TEST_F(Hub, FindsAQuantHoweverTheRepositoryIsLaidOut) {
  const std::vector<std::pair<std::string, std::string>> quants_and_files = {
      {"Q4_K_M", "Q4_K_M/model-00001-of-00001.gguf"},
      {"Q5_K_M", "gguf/Q5_K_M/model.gguf"},
      {"IQ2_KS", "IQ2_KS/M-IQ2_KS.gguf"},
      {"smol-IQ2_KS", "smol-IQ2_KS/M-smol-IQ2_KS.gguf"},
      {"UD-Q2_K_XL", "M-UD-Q2_K_XL/M-UD-Q2_K_XL-00001-of-00001.gguf"},
      {"Q6_K", "my_model_Q6_K.GGUF"},
      {"Q3_K", "Q3_K.gguf"},
      {"MXFP4_MOE", "all/M-FP8-MXFP4_MOE.gguf"},
      {"Q8_0_F16", "all/M.Q8_0_F16.gguf"},
  };
  mock.files.clear();
  for (const auto& [quant, file] : quants_and_files) mock.files[file] = quant;
  for (const auto& [quant, file] : quants_and_files) {
    EXPECT_EQ(resolve("owner/repo:" + quant), snapshot() / file);
    EXPECT_EQ(resolve("owner/repo:" + file), snapshot() / file);
    EXPECT_THAT([&] { resolve(); }, fails_with("name a quant", quant));
  }
  EXPECT_THAT(mock.storage.take_requests(), SizeIs(quants_and_files.size() - 1));  // all but .GGUF
}

TEST_F(Hub, TakesATiktokenVocabularyAndAQuantConfig) {
  publish_safetensors();
  mock.files.erase("tokenizer.json");
  mock.files.insert({{"tiktoken.model", "IQ== 0"}, {"hf_quant_config.json", "{}"}});
  EXPECT_EQ(resolve("owner/repo", ModelPart::kVocabulary), snapshot() / "tiktoken.model");
  EXPECT_THAT(files_in_snapshot(resolve()),
              ::testing::IsSupersetOf({"tiktoken.model", "hf_quant_config.json"}));
}

TEST_F(Hub, PullTakesOnlyHubNames) {
  const fs::path before = fs::current_path();
  fs::current_path(cache.path());
  cache.write("owner/repo", "");
  EXPECT_EQ(pull_model("owner/repo", settings), snapshot() / "m-Q8_0.gguf");
  EXPECT_THAT([&] { pull_model("./owner/repo", settings); }, fails_with("not a hub name"));
  fs::current_path(before);
}

TEST_F(Hub, DownloadsShardsAtOnce) {
  mock.files = {{"m-00001-of-00002.gguf", "first"}, {"m-00002-of-00002.gguf", "second"}};
  std::counting_semaphore<> second_asked(0);
  const test::HttpServer other([&](const Request&) {
    second_asked.release();
    return Reply{200, "second"};
  });
  mock.tamper_hub = [&](const Request& request, Reply& reply) {
    if (request.target.ends_with("2-of-00002.gguf")) {
      replace(reply.headers, mock.storage.url(), other.url());
    }
  };
  mock.tamper_storage = [&](const Request&, Reply& reply) {
    if (!second_asked.try_acquire_for(std::chrono::seconds(20))) reply = {404};
  };
  EXPECT_EQ(read_file(resolve()), "first");
  EXPECT_EQ(read_file(snapshot() / "m-00002-of-00002.gguf"), "second");
}

TEST_F(Hub, NamesTheShardThatFailedAndKeepsTheOthers) {
  mock.files.clear();
  for (int number = 1; number <= 9; ++number) {
    mock.files[fmt::format("m-{:05}-of-00009.gguf", number)] = fmt::format("shard {}", number);
  }
  mock.tamper_storage = [](const Request&, Reply& reply) {
    if (reply.body == "shard 9") reply = {404};
  };
  EXPECT_THAT([&] { resolve(); }, fails_with("m-00009-of-00009.gguf", "HTTP 404"));
  EXPECT_FALSE(exists(repository() / "refs/main"));
  mock.storage.take_requests();
  mock.tamper_storage = [](const Request&, Reply&) {};
  resolve();
  EXPECT_THAT(mock.storage.take_requests(), SizeIs(1));
  for (const auto& [path, contents] : mock.files) {
    EXPECT_EQ(read_file(snapshot() / path), contents);
  }
}

TEST_F(Hub, ListsTheQuantsWhenNoneIsSingledOut) {
  publish_quants();
  const char* quants = "IQ4_XS, Q2_K, Q4_K, Q4_K_M, Q8_0, UD-Q4_K_XL, f16";
  for (const char* model : {"owner/repo", "owner/repo:Q4_K_XL", "owner/repo:Q4_XS"}) {
    EXPECT_THAT([&] { resolve(model); }, fails_with("owner/repo", quants));
  }
  EXPECT_THAT([&] { resolve("owner/repo:Q8_0"); }, fails_with("ambiguous", "a-Q8_0, b-Q8_0"));
  EXPECT_THAT([&] { resolve("owner/repo:Q2_K"); }, fails_with("no Qwen3-Q2_K-00001-of-00002.gguf"));
  mock.files = {{"pytorch_model.bin", ""}};
  EXPECT_THAT([&] { resolve(); }, fails_with("no safetensors or GGUF"));
  EXPECT_THAT(mock.storage.take_requests(), IsEmpty());
}

TEST_F(Hub, SendsTheTokenOnlyToTheHub) {
  settings.token = "secret";
  publish_safetensors();
  resolve();
  mock.tamper_hub = [&](const Request&, Reply& reply) {
    replace(reply.headers, mock.hub.url(), mock.storage.url());
  };
  EXPECT_THAT([&] { pull(); }, fails_with("HTTP 404"));
  EXPECT_THAT(mock.hub.take_requests(), Each(Field(&Request::authorization, "Bearer secret")));
  const std::vector<Request> elsewhere = mock.storage.take_requests();
  EXPECT_THAT(elsewhere, SizeIs(3));  // two shards and a page
  EXPECT_THAT(elsewhere, Each(Field(&Request::authorization, "")));
}

TEST_F(Hub, FollowsARedirectToAnotherHostWithoutTheTokenAndNeverToAFile) {
  settings.token = "secret";
  std::string target = "file://" + cache.write("private", kWeights).string();
  mock.tamper_hub = [&](const Request&, Reply& reply) {
    replace(reply.headers, mock.storage.url() + "/signed/m-Q8_0.gguf", target);
  };
  EXPECT_THAT([&] { resolve(); }, fails_with("m-Q8_0.gguf", "\"file\""));

  test::HttpServer other_host([](const Request&) { return Reply{200, kWeights}; }, 2);
  target = other_host.url() + "/signed";
  EXPECT_EQ(read_file(resolve()), kWeights);
  EXPECT_THAT(other_host.take_requests(), ElementsAre(Field(&Request::authorization, "")));
}

TEST_F(Hub, AnIndexCannotNameAFileOutsideTheRepository) {
  publish_safetensors();
  for (const std::string name : {"../../escape.safetensors", "/escape.safetensors"}) {
    fs::remove_all(repository());
    mock.files["model.safetensors.index.json"] = R"({"weight_map": {"a": ")" + name + "\"}}";
    EXPECT_THAT([&] { resolve(); }, fails_with("it has no " + name));
  }
}

TEST_F(Hub, ResumesForAsLongAsThereIsProgress) {
  leave_partial("01");
  mock.tamper_storage = [](const Request&, Reply& reply) { reply.cut_after = 4; };
  EXPECT_EQ(read_file(resolve()), kWeights);
  EXPECT_THAT(first_bytes(), ElementsAre(2, 6, 10, 14, 18));
}

TEST_F(Hub, StartsAgainWhenAPartialFileCannotBeUsed) {
  const std::vector<std::tuple<std::string, test::MockHub::Tamper, std::vector<size_t>>> cases = {
      {"01", [](const Request&, Reply& reply) { reply = {200, kWeights}; }, {2}},
      {"01", [](const Request&, Reply& reply) { replace(reply.headers, "2-", "3-"); }, {2, 0}},
      {"XX", mock.tamper_storage, {2, 0}},
      {std::string(30, 'X'), mock.tamper_storage, {0}},
  };
  for (const auto& [partial, tamper, expected] : cases) {
    fs::remove(blob());
    leave_partial(partial);
    mock.tamper_storage = tamper;
    EXPECT_EQ(read_file(resolve()), kWeights);
    EXPECT_EQ(first_bytes(), expected);
  }
}

TEST_F(Hub, KeepsNoBadBlob) {
  const std::vector<std::pair<Reply, std::string>> cases = {
      {{200, std::string(20, 'X')}, "wrong checksum"},
      {{200, std::string(21, 'X')}, "longer than the 20 bytes"},
      {{200, "0123"}, "ended after 4 of 20 bytes"},
      {{403, "Expired"}, "HTTP 403"},
  };
  for (const auto& entry : cases) {
    mock.tamper_storage = [&](const Request&, Reply& reply) { reply = entry.first; };
    EXPECT_THAT([&] { resolve(); }, fails_with("m-Q8_0.gguf", entry.second));
    EXPECT_FALSE(exists(blob()));
    EXPECT_FALSE(exists(repository() / "refs/main"));
  }
}

TEST_F(Hub, RetriesOnlyWhatMayPass) {
  const std::vector<std::tuple<Reply, std::string, size_t>> cases = {
      {{0}, "/revision/main", 3},
      {{503, "Busy"}, "HTTP 503", 3},
      {{429, "", "Retry-After: 0\r\n"}, "HTTP 429", 3},
      {{401, "No"}, "no such repository", 1},
      {{403, "", "X-Error-Code: GatedRepo\r\n"}, "gated", 1},
      {{404, "", "X-Error-Message: Invalid rev id\r\n"}, "Invalid rev id", 1},
      {{200, "{"}, "not valid JSON", 1},
  };
  for (const auto& entry : cases) {
    mock.tamper_hub = [&](const Request&, Reply& reply) { reply = std::get<Reply>(entry); };
    EXPECT_THAT([&] { resolve(); }, fails_with("owner/repo", std::get<std::string>(entry)));
    EXPECT_THAT(mock.hub.take_requests(), SizeIs(std::get<size_t>(entry)));
  }
  mock.tamper_hub = [count = 0](const Request&, Reply& reply) mutable {
    if (++count % 2 == 1) reply = {502};
  };
  EXPECT_EQ(read_file(resolve()), kWeights);
}

TEST_F(Hub, RefusesABadListingBeforeDownloading) {
  const std::string hash = test::sha256(kWeights);
  const std::vector<std::array<std::string, 3>> cases = {
      {"m-Q8_0", "../../m-Q8_0", "refusing the file name"},
      {"m-Q8_0", cache.path() / "m-Q8_0", "refusing the file name"},
      {"m-Q8_0", "a\\u0000b", "refusing the file name"},
      {"m-Q8_0", "a/../../m-Q8_0", "refusing the file name"},
      {"m-Q8_0", "a\\n\\u001b[2J", "no safetensors or GGUF"},
      {hash, "../escape", "refusing the etag"},
      {hash, std::string(64, '*'), "gated"},
      {mock.commit, "../escape", "not a commit"},
      {": 20,", ": -1,", "the size -1"},
      {": 20,", fmt::format(": {},", fs::space(cache.path()).capacity * 2), "free"},
  };
  for (const auto& entry : cases) {
    mock.tamper_hub = [&](const Request&, Reply& reply) {
      replace(reply.body, entry[0], entry[1]);
    };
    EXPECT_THAT([&] { resolve(); }, fails_with(entry[2]));
  }
  EXPECT_THAT(mock.storage.take_requests(), IsEmpty());
}

TEST_F(Hub, UsesACompleteCopyWithoutTheHub) {
  publish_safetensors();
  const fs::path path = resolve();
  mock.tamper_hub = [](const Request&, Reply& reply) { reply = {0}; };
  mock.hub.take_requests();
  EXPECT_EQ(resolve(), path);
  EXPECT_THAT(mock.hub.take_requests(), SizeIs(1));

  settings.offline = true;
  EXPECT_EQ(resolve(), path);
  fs::remove(fs::canonical(path / "model-2.safetensors"));
  EXPECT_THAT([&] { resolve(); }, fails_with("HF_HUB_OFFLINE", "model-2.safetensors"));
  EXPECT_THAT([&] { resolve("owner/other"); }, fails_with("HF_HUB_OFFLINE", "nothing"));
  EXPECT_THAT(mock.hub.take_requests(), IsEmpty());
}

TEST_F(Hub, ANewCommitReusesBlobsAndKeepsOlderQuants) {
  mock.files["m-Q4_K.gguf"] = "smaller";
  resolve("owner/repo:Q8_0");
  const fs::path older = resolve("owner/repo:Q4_K");
  mock.commit = std::string(40, 'b');
  EXPECT_EQ(pull("owner/repo:Q8_0"), snapshot() / "m-Q8_0.gguf");
  EXPECT_THAT(mock.storage.take_requests(), SizeIs(2));
  settings.offline = true;
  EXPECT_EQ(resolve("owner/repo:Q8_0"), snapshot() / "m-Q8_0.gguf");
  EXPECT_EQ(resolve("owner/repo:Q4_K"), older);
}

TEST_F(Hub, AsksForBoundedRanges) {
  settings.range_bytes = 8;
  settings.attempts = 1;
  EXPECT_EQ(read_text_file(resolve()), kWeights);
  EXPECT_THAT(mock.storage.take_requests(),
              ElementsAre(Field(&Request::range, "0-7"), Field(&Request::range, "8-15"),
                          Field(&Request::range, "16-19")));
}

TEST_F(Hub, ChecksSmallFilesAgainstGitsHash) {
  publish_safetensors();
  mock.files["chat_template.jinja"] = "hello\n";
  mock.tamper_hub = [](const Request&, Reply& reply) { replace(reply.body, "hello", "jello"); };
  EXPECT_THAT([&] { resolve(); }, fails_with("chat_template.jinja", "wrong checksum"));
  mock.tamper_hub = [](const Request&, Reply&) {};
  EXPECT_EQ(fs::read_symlink(resolve() / "chat_template.jinja").filename(),
            "ce013625030ba8dba906f756967f9e9ca394464a");  // from git hash-object
}

TEST_F(Hub, ChecksWhatLiesOnTheDiskAndNotWhatArrived) {
  settings.range_bytes = 10;
  mock.tamper_storage = [&](const Request& request, Reply&) {
    if (request.first_byte > 0) std::fstream(blobs().front()) << 'X';
  };
  EXPECT_THAT([&] { resolve(); }, fails_with("wrong checksum"));
  EXPECT_THAT(blobs(), IsEmpty());
}

TEST_F(Hub, MendsADamagedCopy) {
  const fs::path path = resolve();
  for (const bool has_listing : {true, false}) {
    for (const bool pulls : {true, false}) {
      if (!has_listing) forget_listings();
      std::fstream(blob()) << 'X';
      EXPECT_EQ(read_text_file(pulls ? pull() : resolve()), kWeights);
    }
  }
  std::fstream(blob()) << 'X';
  settings.offline = true;
  EXPECT_THAT([&] { resolve(); }, fails_with(path.string(), "differs from the hub's file"));
}

TEST_F(Hub, PullReadsEvenTheFilesThatAStartJudgesByTheirSize) {
  mock.files["m-Q8_0.gguf"] = std::string((64 << 20) + 1, 'w');
  const fs::path path = pull();
  std::fstream(path) << 'X';
  pull();
  EXPECT_EQ(std::ifstream(path).get(), 'w');
}

TEST_F(Hub, NeverWritesToTheFileOfAnotherHostsDownload) {
  const fs::path other =
      cache.write(blob().lexically_relative(cache.path()).string() + ".far@0.incomplete", "0123");
  std::ofstream writer(other, std::ios::app);
  resolve();
  writer << "more" << std::flush;
  EXPECT_EQ(read_text_file(blob()), kWeights);
  EXPECT_THAT(first_bytes(), ElementsAre(4));
  EXPECT_THAT(blobs(), ElementsAre(blob()));
}

TEST_F(Hub, TwoDownloadsThatBothHoldTheLockLeaveTheRightFile) {
  settings.range_bytes = 10;
  test::MockHub other;
  other.files = mock.files;
  HubSettings second = settings;
  second.endpoint = other.hub.url();
  // Halfway, the first loses its lock, is overtaken, and is then sent wrong bytes.
  mock.tamper_storage = [&](const Request& request, Reply& reply) {
    if (request.first_byte == 0) return;
    fs::remove_all(cache.path() / ".locks");
    fs::rename(blobs().front(), blob() += ".far@0.incomplete");
    EXPECT_EQ(read_text_file(pull_model("owner/repo", second)), kWeights);
    reply.body = std::string(10, 'X');
  };
  EXPECT_EQ(read_text_file(pull()), kWeights);
  EXPECT_THAT(blobs(), ElementsAre(blob()));
}

TEST_F(Hub, ResumesWhatAnEarlierRunLeft) {
  settings.range_bytes = 10;
  mock.tamper_storage = [](const Request& request, Reply& reply) {
    if (request.first_byte > 0) reply = {403};
  };
  EXPECT_THAT([&] { pull(); }, fails_with("HTTP 403"));
  EXPECT_THAT([&] { pull(); }, fails_with("HTTP 403"));
  EXPECT_THAT(blobs(), SizeIs(1));
  mock.tamper_storage = [](const Request&, Reply&) {};
  EXPECT_EQ(read_text_file(pull()), kWeights);
  EXPECT_THAT(first_bytes(), ElementsAre(0, 10, 10, 10));
}

TEST_F(Hub, OnlyPullLeavesACompleteCopy) {
  const fs::path old = resolve();
  mock.commit = std::string(40, 'b');
  using Files = std::map<std::string, std::string>;
  for (const Files& files : {Files{}, Files{{"m-Q8_0.gguf", "new"}, {"m-Q4_K.gguf", "added"}},
                             Files{{"m-Q8_0.gguf", "new"}}}) {
    mock.files = files;
    EXPECT_EQ(resolve(), old);
  }
  forget_listings();
  EXPECT_EQ(resolve(), old);
  EXPECT_THAT(mock.storage.take_requests(), SizeIs(1));

  mock.tamper_storage = [](const Request&, Reply& reply) { reply = {403}; };
  EXPECT_THAT([&] { pull(); }, fails_with("HTTP 403"));
  EXPECT_EQ(resolve(), old);
  mock.tamper_storage = [](const Request&, Reply&) {};
  EXPECT_EQ(read_text_file(pull()), "new");
  EXPECT_EQ(resolve(), snapshot() / "m-Q8_0.gguf");

  mock.tamper_hub = [](const Request&, Reply& reply) { reply = {404}; };
  EXPECT_EQ(read_text_file(resolve()), "new");
  EXPECT_THAT([&] { pull(); }, fails_with("HTTP 404"));
  mock.tamper_hub = [](const Request&, Reply& reply) { reply = {0}; };
  EXPECT_EQ(read_text_file(pull()), "new");
}

TEST_F(Hub, AddsOptionalFilesToACopyButStartsWithoutThem) {
  publish_safetensors();
  const fs::path file = resolve() / "chat_template.json";
  fs::remove(fs::canonical(file));
  mock.tamper_hub = [](const Request& request, Reply& reply) {
    if (request.target.ends_with(".json")) reply = {403};
  };
  EXPECT_EQ(resolve(), snapshot());
  mock.tamper_hub = [](const Request&, Reply&) {};
  resolve();
  EXPECT_EQ(read_text_file(file), mock.files.at("chat_template.json"));
}

TEST_F(Hub, ACachedQuantDoesNotStandInForAnother) {
  mock.files = {{"IQ2_KS/M-IQ2_KS.gguf", "plain"}, {"smol-IQ2_KS/M-smol-IQ2_KS.gguf", "smol"}};
  resolve("owner/repo:smol-IQ2_KS");
  settings.offline = true;
  EXPECT_THAT([&] { resolve("owner/repo:IQ2_KS"); }, fails_with("no IQ2_KS/M-IQ2_KS.gguf"));
  settings.offline = false;
  forget_listings();
  mock.commit = std::string(40, 'b');
  EXPECT_EQ(read_text_file(resolve("owner/repo:IQ2_KS")), "plain");
}

TEST_F(Hub, KeepsRevisionsApart) {
  const std::string pinned = "owner/repo@" + mock.commit;
  mock.revision = "refs%2Fpr%2F1";
  const fs::path proposed = resolve("owner/repo@refs/pr/1:Q8_0");
  EXPECT_EQ(read_text_file(repository() / "refs/refs/pr/1"), mock.commit);
  EXPECT_THAT([&] { resolve("owner/repo@v2"); }, fails_with("v2", "no such branch"));

  mock.revision = "main";
  mock.commit = std::string(40, 'b');
  mock.files["m-Q8_0.gguf"] = "main's";
  EXPECT_EQ(read_text_file(resolve()), "main's");
  settings.offline = true;
  EXPECT_EQ(resolve("owner/repo@refs/pr/1"), proposed);
  EXPECT_EQ(resolve(pinned), proposed);
  EXPECT_THAT([&] { resolve("owner/repo@v2"); }, fails_with("nothing of it is cached"));
}

TEST_F(Hub, APinnedCommitIsNotTakenForTheMainBranch) {
  resolve("owner/repo@" + mock.commit);
  EXPECT_FALSE(exists(repository() / "refs"));
  settings.offline = true;
  EXPECT_THAT([&] { resolve(); }, fails_with("nothing of it is cached"));
}

TEST_F(Hub, ALinkToAnyShardGivesTheWholeModel) {
  publish_quants();
  EXPECT_EQ(resolve(mock.hub.url() + "/owner/repo/resolve/main/UD-Q4_K_XL/"
                                     "Qwen3-UD-Q4_K_XL-00002-of-00002.gguf?download=true"),
            snapshot() / "UD-Q4_K_XL/Qwen3-UD-Q4_K_XL-00001-of-00002.gguf");
  EXPECT_THAT(files_in_snapshot(snapshot()), SizeIs(2));
}

TEST_F(Hub, ADraftFileIsTakenOnlyByItsName) {
  for (const char* path :
       {"mtp-m-Q8_0.gguf", "eagle3-m-Q8_0.gguf", "dflash-m-Q8_0.gguf", "DSpark-m-Q4_0.gguf"}) {
    mock.files[path] = path;
  }
  EXPECT_EQ(resolve("owner/repo:Q8_0"), snapshot() / "m-Q8_0.gguf");
  EXPECT_THAT([&] { resolve("owner/repo:Q4_0"); }, fails_with("no quant Q4_0"));
  EXPECT_EQ(resolve("owner/repo:mtp-m-Q8_0.gguf"), snapshot() / "mtp-m-Q8_0.gguf");
}

TEST_F(Hub, JoinsTheFilesOfACutGgufAsTheyArrive) {
  mock.files = {{"m.Q8_0.gguf.part1of2", "01234"}, {"m.Q8_0.gguf.part2of2", "56789"}};
  settings.range_bytes = 3;
  mock.tamper_storage = [](const Request&, Reply& reply) { replace(reply.body, "9", "X"); };
  EXPECT_THAT([&] { resolve(); }, fails_with("wrong checksum"));
  mock.tamper_storage = [](const Request&, Reply&) {};
  const fs::path path = resolve("owner/repo:Q8_0");
  EXPECT_EQ(path, snapshot() / "m.Q8_0.gguf");
  EXPECT_EQ(read_text_file(path), "0123456789");
  EXPECT_THAT(blobs(), SizeIs(1));
  settings.offline = true;
  EXPECT_EQ(pull("owner/repo:m.Q8_0.gguf.part2of2"), path);
}

TEST_F(Hub, ConcurrentCallersShareOneDownload) {
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] { EXPECT_EQ(read_file(resolve()), kWeights); });
  }
  callers.clear();
  EXPECT_THAT(mock.storage.take_requests(), SizeIs(1));
}

}  // namespace
}  // namespace tacit
