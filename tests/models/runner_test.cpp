// The tiny models against transformers' results, on the reference ops and every instruction set.

#include "models/runner.h"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/create.h"
#include "base/files.h"
#include "checkpoint/checkpoint.h"
#include "support/files.h"

namespace tacit::test {
namespace {

constexpr int32_t kSequencePages = 8;

using Tokens = std::vector<TokenId>;
using Logits = std::vector<std::vector<float>>;  // a row for each token

struct Case {
  Tokens tokens;                 // the prompt, then the greedy reply
  std::vector<double> logprobs;  // of each token after the first
};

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

// Runs all sequences together, `chunk` tokens of each in a step.
std::vector<Logits> run_in_chunks(const Checkpoint& checkpoint, const BackendOptions& options,
                                  const std::vector<Case>& cases, int32_t chunk) {
  const auto count = static_cast<int32_t>(cases.size());
  const int64_t most_rows = int64_t{count} * chunk;
  ModelRunner runner(checkpoint, create_backend(options), {most_rows, most_rows});
  runner.load(int64_t{count} * kSequencePages);
  std::vector<Logits> logits(count);
  for (int32_t first = 0;; first += chunk) {
    Step step;
    std::vector<int32_t> owners;
    for (int32_t owner = 0; owner < count; ++owner) {
      const Tokens& tokens = cases[owner].tokens;
      const int32_t end = std::min(first + chunk, static_cast<int32_t>(tokens.size()));
      if (end <= first) continue;
      std::vector<int32_t> pages(kSequencePages);
      for (int32_t page = 0; page < kSequencePages; ++page) pages[page] = page * count + owner;
      step.add_sequence(pages, std::span(tokens).subspan(first, end - first), first);
      owners.resize(step.rows(), owner);
    }
    if (owners.empty()) return logits;
    step.output_rows.resize(step.rows());
    std::iota(step.output_rows.begin(), step.output_rows.end(), 0);
    const float* row = runner.run(step).data();
    for (const int32_t owner : owners) {
      logits[owner].emplace_back(row, row + checkpoint.config().vocabulary);
      row += checkpoint.config().vocabulary;
    }
  }
}

// How far each golden logprob is from ours, ascending.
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

class TinyModel : public ::testing::TestWithParam<const char*> {
 protected:
  std::filesystem::path path = data_path("models") / GetParam();
  Checkpoint checkpoint = Checkpoint::open(path);
  std::vector<Case> cases = read_cases(path);
};

TEST_P(TinyModel, Float32GivesTheLogprobsOfTransformers) {
  std::vector<std::string> isas = available_isas();
  isas.emplace_back("reference");
  for (const std::string& isa : isas) {
    const auto logits = run_in_chunks(checkpoint, {Precision::kFloat32, 2, isa}, cases, 11);
    EXPECT_LT(sorted_errors(cases, logits).back(), 1e-3) << isa;
  }
}

// Rounding flips a few top-k choices in a random model, so only the typical error is bounded.
TEST_P(TinyModel, DefaultPrecisionStaysClose) {
  for (const std::string& isa : available_isas()) {
    const auto errors = sorted_errors(cases, run_in_chunks(checkpoint, {.isa = isa}, cases, 128));
    EXPECT_LT(errors[errors.size() / 2], 0.3) << isa;
  }
}

TEST_P(TinyModel, ChunkingBatchingAndThreadsChangeNoBit) {
  const auto together = run_in_chunks(checkpoint, {.threads = 3}, cases, 128);
  EXPECT_TRUE(run_in_chunks(checkpoint, {.threads = 2}, cases, 5) == together);
  EXPECT_TRUE(run_in_chunks(checkpoint, {.threads = 1}, {cases[4]}, 1)[0] == together[4]);
}

INSTANTIATE_TEST_SUITE_P(Files, TinyModel,
                         ::testing::Values("glm5-tiny/split/model-bf16-00002-of-00003.gguf",
                                           "glm52-tiny/model-bf16.gguf", "llama-tiny/hf",
                                           "llama-tiny/model-bf16.gguf",
                                           "qwen3-tiny/model-bf16.gguf"));

}  // namespace
}  // namespace tacit::test
