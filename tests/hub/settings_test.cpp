#include "checkpoint/hub/settings.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>

#include "support/errors.h"
#include "support/files.h"

namespace tacit {
namespace {

// Starts each test from an empty environment.
class HubEnvironment : public ::testing::Test {
 protected:
  void SetUp() override {
    for (char** entry = environ; *entry != nullptr; ++entry) saved_.emplace_back(*entry);
    clearenv();
    setenv("HOME", home.path().c_str(), 1);
  }

  void TearDown() override {
    clearenv();
    for (const std::string& entry : saved_) {
      const size_t equals = entry.find('=');
      setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
    }
  }

  static HubSettings with(const char* name, const char* value) {
    setenv(name, value, 1);
    return HubSettings::from_environment();
  }

  test::TempDir home;

 private:
  std::vector<std::string> saved_;
};

TEST_F(HubEnvironment, EachCacheVariableOverridesTheOneBefore) {
  EXPECT_EQ(with("HF_HOME", "").cache, home.path() / ".cache/huggingface/hub");
  EXPECT_EQ(with("XDG_CACHE_HOME", "~/x").cache, home.path() / "x/huggingface/hub");
  EXPECT_EQ(with("HF_HOME", "~/h").cache, home.path() / "h/hub");
  EXPECT_EQ(with("HF_HUB_CACHE", "cache").cache, "cache");
}

TEST_F(HubEnvironment, TakesTheTokenFromAVariableOrAFile) {
  EXPECT_EQ(HubSettings::from_environment().token, "");
  home.write(".cache/huggingface/token", "first\n");
  EXPECT_EQ(HubSettings::from_environment().token, "first");
  EXPECT_EQ(with("HF_TOKEN_PATH", home.write("other", "second").c_str()).token, "second");
  EXPECT_EQ(with("HF_TOKEN", " thi\r\nrd").token, "third");
}

TEST_F(HubEnvironment, ReadsTheConnectionSettings) {
  EXPECT_EQ(with("HF_ENDPOINT", "https://mirror.example/").endpoint, "https://mirror.example");
  EXPECT_FALSE(with("HF_HUB_OFFLINE", "0").offline);
  EXPECT_TRUE(with("TRANSFORMERS_OFFLINE", "1").offline);
  EXPECT_FALSE(with("TRANSFORMERS_OFFLINE", "0").offline);
  EXPECT_TRUE(with("HF_HUB_OFFLINE", "True").offline);
  EXPECT_EQ(with("REQUESTS_CA_BUNDLE", "a.pem").ca_file, "a.pem");
  EXPECT_EQ(with("SSL_CERT_FILE", "b.pem").ca_file, "b.pem");
  EXPECT_EQ(with("CURL_CA_BUNDLE", "c.pem").ca_file, "c.pem");
  EXPECT_EQ(with("SSL_CERT_DIR", "certs").ca_folder, "certs");
  EXPECT_EQ(with("HF_HUB_DOWNLOAD_TIMEOUT", "300").download_timeout.count(), 300);
  EXPECT_THAT([] { with("HF_HUB_ETAG_TIMEOUT", "soon"); }, test::fails_with("HF_HUB_ETAG_TIMEOUT"));
}

}  // namespace
}  // namespace tacit
