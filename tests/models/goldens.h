#pragma once

#include <filesystem>
#include <vector>

#include "models/chunked_run.h"

// What transformers gives for the tiny models.
namespace tacit::test {

struct Case {
  Tokens tokens;                 // the prompt, then the greedy reply
  std::vector<double> logprobs;  // of each token after the first
};

// From the expected.json beside `model`, or above it.
std::vector<Case> read_cases(const std::filesystem::path& model);

std::vector<Tokens> tokens_of(const std::vector<Case>& cases);

// How far each golden logprob is from ours, ascending.
std::vector<double> sorted_errors(const std::vector<Case>& cases, const std::vector<Logits>& got);

}  // namespace tacit::test
