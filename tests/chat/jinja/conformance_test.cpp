#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <ctime>

#include "base/error.h"
#include "base/files.h"
#include "chat/chat_template.h"
#include "support/files.h"

namespace tacit {
namespace {

using Json = nlohmann::ordered_json;

std::string read_fixture(const std::string& name) {
  return read_text_file(test::fixture_path("templates/" + name));
}

std::chrono::system_clock::time_point local_time(const std::string& text) {
  std::tm local{.tm_isdst = -1};
  EXPECT_NE(strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &local), nullptr);
  return std::chrono::system_clock::from_time_t(std::mktime(&local));
}

TEST(ChatTemplateConformance, RendersEveryVectorAsTransformersDoes) {
  SKIP_WITHOUT_FIXTURES();
  const Json vectors = Json::parse(read_fixture("cases.json"));
  const auto now = local_time(vectors.at("now"));
  ASSERT_FALSE(vectors.at("templates").empty());
  ASSERT_FALSE(vectors.at("cases").empty());
  for (const auto& [name, entry] : vectors.at("templates").items()) {
    const ChatTemplate chat(read_fixture(entry.at("file")), entry.at("variables"));
    for (const Json& conversation : vectors.at("cases")) {
      SCOPED_TRACE(name + ", " + conversation.at("name").get<std::string>());
      Json request = conversation.at("variables");
      for (const char* key : {"messages", "tools", "add_generation_prompt"}) {
        request[key] = conversation.at(key);
      }
      const Json& expected = conversation.at("expected").at(name);
      if (expected.contains("error")) {
        EXPECT_THROW(chat.render(request, now), Error);
      } else {
        EXPECT_EQ(chat.render(request, now).text, expected.at("text").get<std::string>());
      }
    }
  }
}

}  // namespace
}  // namespace tacit
