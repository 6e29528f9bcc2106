#include "models/goldens.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "base/files.h"

namespace tacit::test {

std::vector<Case> read_cases(const std::filesystem::path& model) {
  auto folder = model.parent_path();
  if (!exists(folder / "expected.json")) folder = folder.parent_path();
  const auto expected = nlohmann::json::parse(read_text_file(folder / "expected.json"));
  std::vector<Case> cases;
  for (const auto& entry : expected.at("cases")) {
    Case& added = cases.emplace_back(Case{entry.at("prompt"), entry.at("prompt_logprobs")});
    for (const auto& top : entry.at("top_logprobs")) {
      added.tokens.push_back(top[0][0]);
      added.logprobs.push_back(top[0][1]);
    }
  }
  return cases;
}

std::vector<Tokens> tokens_of(const std::vector<Case>& cases) {
  std::vector<Tokens> sequences(cases.size());
  std::ranges::transform(cases, sequences.begin(), &Case::tokens);
  return sequences;
}

std::vector<double> sorted_errors(const std::vector<Case>& cases, const std::vector<Logits>& got) {
  std::vector<double> errors;
  for (size_t number = 0; number < cases.size(); ++number) {
    for (size_t i = 0; i < cases[number].logprobs.size(); ++i) {
      const std::vector<float>& row = got[number][i];
      double total = 0;
      for (const float logit : row) total += std::exp(double{logit});
      const double logprob = row[cases[number].tokens[i + 1]] - std::log(total);
      EXPECT_TRUE(std::isfinite(logprob));
      errors.push_back(std::abs(logprob - cases[number].logprobs[i]));
    }
  }
  std::ranges::sort(errors);
  return errors;
}

}  // namespace tacit::test
