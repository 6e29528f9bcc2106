// Every file of every fixture model, on 2 and 4 ranks.

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "checkpoint/checkpoint.h"
#include "models/goldens.h"
#include "models/rank_runs.h"
#include "support/files.h"

namespace tacit::test {
namespace {

void expect_goldens_on_ranks(const std::filesystem::path& path) {
  const Checkpoint checkpoint = Checkpoint::open(path);
  const std::vector<Case> cases = read_cases(path);
  for (const int ranks : {2, 4}) {
    for (const Experts experts : {Experts::kSplit, Experts::kWhole}) {
      if (experts == Experts::kWhole && !checkpoint.config().experts) continue;
      const auto logits = run_on_ranks(checkpoint, {.precision = Precision::kFloat32}, ranks,
                                       experts, tokens_of(cases), 40);
      EXPECT_LT(sorted_errors(cases, logits).back(), 1e-3) << path << " on " << ranks << " ranks";
    }
  }
}

TEST(ShardingConformance, EveryFixtureGivesItsGoldens) {
  SKIP_WITHOUT_FIXTURES();
  int files = 0;
  for (const char* set : {"models", "next-models"}) {
    for (const auto& folder : std::filesystem::directory_iterator(fixture_path(set))) {
      if (!std::filesystem::exists(folder.path() / "expected.json")) continue;
      const auto expected = nlohmann::json::parse(read_text_file(folder.path() / "expected.json"));
      for (const auto& file : expected.at("files")) {
        expect_goldens_on_ranks((folder.path() / file.get<std::string>()).lexically_normal());
        ++files;
      }
    }
  }
  EXPECT_GT(files, 27);
}

}  // namespace
}  // namespace tacit::test
