#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/divergence.h"
#include "tokenizer/tokenizer.h"

namespace tacit {
namespace {

// The text is cut into windows that each start from an empty cache, as llama-perplexity does.
struct Windows {
  std::vector<std::vector<TokenId>> tokens;
  int64_t size = 0;
  int64_t first_scored = 0;  // the first position whose prediction counts
};

Windows cut_windows(const EvalOptions& options, const std::string& text,
                    const PreparedModel& model) {
  const Vocabulary& vocabulary = model.checkpoint.vocabulary();
  const std::vector<TokenId> tokens = Tokenizer(vocabulary).encode(text, ControlTokens::kAsText);
  const std::vector<TokenId>& prefix = vocabulary.prompt_prefix;

  Windows windows{.size = std::min(options.window, std::ssize(prefix) + std::ssize(tokens))};
  const int64_t text_size = windows.size - std::ssize(prefix);
  windows.first_scored = options.skip.value_or(windows.size / 2);
  if (text_size < 1 || windows.first_scored + 1 >= windows.size) {
    fail("{}: a window of {} tokens leaves none to score after skipping {}", options.file.string(),
         windows.size, windows.first_scored);
  }
  if (windows.size > model.limits.max_model_len) {
    fail("a window of {} tokens is longer than the {} that fit; lower --window", windows.size,
         model.limits.max_model_len);
  }
  const int64_t count = std::min(std::ssize(tokens) / text_size, options.max_windows);
  for (auto first = tokens.begin(); std::ssize(windows.tokens) < count; first += text_size) {
    std::vector<TokenId>& window = windows.tokens.emplace_back(prefix);
    window.insert(window.end(), first, first + text_size);
  }
  return windows;
}

// Float32 on the CPU. It reads its weights from the files, so they are not in memory twice.
BackendOptions baseline_options(const BackendOptions& tested) {
  return {.precision = Precision::kFloat32, .threads = tested.threads, .residency = none_in_ram()};
}

void compare_window(ModelRunner& baseline, const PreparedModel& tested,
                    std::span<const TokenId> tokens, int64_t first_scored, Divergence& divergence) {
  const EngineLimits& limits = tested.limits;
  std::vector<int32_t> pages(divide_up(std::ssize(tokens), kPageSlots));
  std::iota(pages.begin(), pages.end(), 0);
  const int64_t predicting = std::ssize(tokens) - 1;
  for (int64_t first = 0, end = 0; first < predicting; first = end) {
    const int64_t scored = std::max(first, first_scored);
    end = std::min(
        {predicting, first + limits.scheduler.rows, scored + limits.scheduler.output_rows});
    Step step;
    step.add_sequence(pages, tokens.subspan(first, end - first), static_cast<int32_t>(first));
    for (int64_t position = scored; position < end; ++position) {
      step.output_rows.push_back(static_cast<int32_t>(position - first));
    }
    const std::span<const float> expected = baseline.run(step);
    const std::span<const float> got = tested.mirror().run(*tested.runner, step);
    for (int64_t position = scored; position < end; ++position) {
      const int64_t offset = (position - scored) * limits.vocabulary;
      divergence.add(expected.subspan(offset, limits.vocabulary),
                     got.subspan(offset, limits.vocabulary), tokens[position + 1]);
    }
  }
}

void print_report(const Divergence& divergence, const std::string& backend, bool as_json) {
  if (as_json) {
    const nlohmann::ordered_json json{{"backend", backend},
                                      {"scored_tokens", divergence.tokens()},
                                      {"perplexity", divergence.tested_perplexity()},
                                      {"float32_perplexity", divergence.baseline_perplexity()},
                                      {"mean_kl", divergence.mean_kl()},
                                      {"largest_kl", divergence.largest_kl()},
                                      {"top1_agreement", divergence.top1_agreement()}};
    fmt::print("{}\n", json.dump());
    return;
  }
  fmt::print("scored tokens     {}\n", divergence.tokens());
  fmt::print("perplexity        {:.4f} (float32: {:.4f})\n", divergence.tested_perplexity(),
             divergence.baseline_perplexity());
  fmt::print("KL from float32   {:.3g} (largest: {:.3g})\n", divergence.mean_kl(),
             divergence.largest_kl());
  fmt::print("top-1 agreement   {:.2f}%\n", 100 * divergence.top1_agreement());
}

}  // namespace

void run_eval(const EvalOptions& options) {
  const std::string text = read_text_file(options.file);
  const PreparedModel model = prepare_model(options.engine);
  const Windows windows = cut_windows(options, text, model);
  ModelRunner baseline(model.checkpoint, create_backend(baseline_options(options.engine.backend)),
                       model.runner->limits());
  const int64_t pages = divide_up(windows.size, kPageSlots);
  load_weights(model, pages);
  baseline.load(pages);

  Divergence divergence;
  int64_t done = 0;
  for (const std::vector<TokenId>& window : windows.tokens) {
    compare_window(baseline, model, window, windows.first_scored, divergence);
    log::info("window {} of {}: perplexity {:.4f}, KL {:.3g} so far", ++done, windows.tokens.size(),
              divergence.tested_perplexity(), divergence.mean_kl());
  }
  print_report(divergence, model.backend_description, options.json);
}

}  // namespace tacit
