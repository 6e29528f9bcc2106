#include "server/unsupported.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <string_view>

namespace tacit {
namespace {

// They change nothing if they are false, empty or at most 0.
constexpr auto kOffAtZero = std::to_array<std::string_view>(
    {// OpenAI's and Anthropic's
     "audio", "background", "conversation", "mcp_servers", "moderation", "resumption", "suffix",
     // vLLM's
     "chat_template", "guided_whitespace_pattern", "kv_transfer_params", "logits_processors",
     "prompt_embeds", "repetition_detection", "return_token_ids", "structural_tag",
     "use_beam_search", "vllm_xargs",
     // llama.cpp's, and a sampler of gateways
     "adaptive_target", "dry_multiplier", "dynatemp_range", "grammar_lazy", "lora", "min_keep",
     "mirostat", "n_indent", "n_probs", "post_sampling_probs", "samplers", "t_max_predict_ms",
     "top_a", "top_n_sigma", "xtc_probability"});

constexpr auto kOffAtOne = std::to_array<std::string_view>({"tfs_z", "typical_p"});

bool is_off_at_zero(const Json& value) {
  if (value.is_boolean()) return !value.get<bool>();
  if (value.is_number()) return value.get<double>() <= 0;
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

bool changes_nothing(const Field& field, const Json& neutral) {
  return !field || field.json() == neutral;
}

void expect_neutral(const Field& field, const Json& neutral) {
  if (changes_nothing(field, neutral)) return;
  field.reject_unsupported("is not supported, other than as " + json_text(neutral));
}

}  // namespace

void refuse_unsupported_fields(const Field& body) {
  for (const std::string_view name : kOffAtZero) {
    const Field field = body[name];
    if (field && !is_off_at_zero(field.json())) field.reject_unsupported("is not supported");
  }
  for (const std::string_view name : kOffAtOne) expect_neutral(body[name], 1);
  expect_neutral(body["best_of"], body["n"] ? body["n"].json() : Json(1));
  expect_neutral(body["modalities"], Json::array({"text"}));
  expect_neutral(body["truncation_side"], "left");
  if (const Field format = body["reasoning_format"]; !changes_nothing(format, "deepseek")) {
    expect_neutral(format, "auto");
  }
  // The penalty here covers the whole sequence, which is llama.cpp's -1.
  if (!changes_nothing(body["repeat_penalty"], 1)) expect_neutral(body["repeat_last_n"], -1);
}

}  // namespace tacit
