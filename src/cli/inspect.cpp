#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <functional>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "checkpoint/assembly/tensor_names.h"
#include "checkpoint/config_summary.h"
#include "checkpoint/hub/hub.h"
#include "cli/commands.h"
#include "cli/inventory.h"
#include "cli/print_line.h"

namespace tacit {
namespace {

using Json = nlohmann::ordered_json;
using TotalsByName = std::map<std::string, TensorTotals>;

// --json has them all.
constexpr int64_t kMaxListed = 20;

Json to_json(const TensorTotals& totals) {
  return {{"tensors", totals.tensors},
          {"weights", totals.weights},
          {"bytes", totals.bytes},
          {"bits_per_weight", totals.bits_per_weight()}};
}

Json settings_json(const Inventory& inventory) {
  const ModelConfig& config = inventory.config;
  if (!inventory.problem.empty()) return {{"problem", inventory.problem}};
  return {{"layers", config.layers.size()},
          {"hidden_size", config.hidden},
          {"attention_heads", config.heads},
          {"experts", config.experts ? config.experts->count : 0},
          {"experts_per_token", config.experts ? config.experts->used : 0},
          {"vocabulary_size", config.vocabulary},
          {"context_length", config.context_length},
          {"has_chat_template", inventory.has_chat_template},
          {"cache_bytes_per_token", inventory.cache_bytes_per_token},
          {"fp8_cache_bytes_per_token", inventory.fp8_cache_bytes_per_token},
          {"state_bytes_per_sequence", inventory.state_bytes_per_sequence}};
}

void print_json(const std::string& model, const Inventory& inventory) {
  Json json{{"model", model},
            {"format", inventory.format},
            {"architecture", inventory.config.architecture}};
  json.update(settings_json(inventory));
  json.update(to_json(inventory.total));
  for (const auto& [type, totals] : inventory.by_type) json["by_type"][type] = to_json(totals);
  for (const auto& [role, totals] : inventory.by_role) json["by_role"][role] = to_json(totals);
  for (const auto& [path, bytes, tensors] : inventory.shards) {
    json["shards"].push_back({{"path", path.native()}, {"bytes", bytes}, {"tensors", tensors}});
  }
  json["missing"] = Json::array();
  for (const auto& [name, shape, problem] : inventory.missing) {
    json["missing"].push_back({{"name", name}, {"shape", shape}, {"problem", problem}});
  }
  json["unused"] = Json::array();
  for (const auto& [name, role, bytes] : inventory.unused) {
    json["unused"].push_back({{"name", name}, {"role", role}, {"bytes", bytes}});
  }
  fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string format_count(int64_t count) {
  if (count >= 1'000'000'000) return fmt::format("{:.1f} B", count / 1e9);
  return count >= 1'000'000 ? fmt::format("{:.1f} M", count / 1e6) : std::to_string(count);
}

void print_summary(const Inventory& inventory) {
  const auto row = [](std::string_view label, const std::string& value) {
    print_line(fmt::format("{:<15}{}", label, value));
  };
  const ModelConfig& config = inventory.config;
  const TensorTotals& total = inventory.total;
  row("architecture", fmt::format("{} ({})", config.architecture, inventory.format));
  row("weights", fmt::format("{} in {}, {:.2f} bits each", format_count(total.weights),
                             format_bytes(total.bytes), total.bits_per_weight()));
  if (!inventory.problem.empty()) return;
  row("layers", fmt::format("{}, each {} wide", config.layers.size(), config.hidden));
  row("attention", summarise_mixers(config));
  if (config.experts) {
    row("experts",
        fmt::format("{} of {} for a token", config.experts->used, config.experts->count));
  }
  row("vocabulary", std::to_string(config.vocabulary));
  row("chat template", inventory.has_chat_template ? "yes" : "none");
  const int64_t in_fp8 = inventory.fp8_cache_bytes_per_token;
  row("cache", fmt::format("{} bytes a token{}", inventory.cache_bytes_per_token,
                           in_fp8 == inventory.cache_bytes_per_token
                               ? ", which FP8 does not lessen"
                               : fmt::format(", or {} in FP8", in_fp8)));
  if (const int64_t bytes = inventory.state_bytes_per_sequence; bytes > 0) {
    row("state", fmt::format("{} for each sequence and each snapshot", format_bytes(bytes)));
  }
  row("context",
      fmt::format("{} tokens, which take {} of cache", config.context_length,
                  format_bytes(config.context_length * inventory.cache_bytes_per_token)));
}

void print_totals(std::string_view heading, const TotalsByName& by_name, int64_t all_bytes) {
  std::vector<std::pair<std::string, TensorTotals>> rows(by_name.begin(), by_name.end());
  std::ranges::stable_sort(rows, std::greater{}, [](const auto& row) { return row.second.bytes; });
  fmt::print("\n{:<23}{:>8}{:>10}{:>10}{:>8}{:>13}\n", heading, "tensors", "weights", "bytes",
             "share", "bits/weight");
  for (const auto& [name, totals] : rows) {
    print_line(fmt::format("{:<23}{:>8}{:>10}{:>10}{:>7.1f}%{:>13.2f}", name, totals.tensors,
                           format_count(totals.weights), format_bytes(totals.bytes),
                           100.0 * totals.bytes / all_bytes, totals.bits_per_weight()));
  }
}

void print_list(std::string_view heading, int64_t tensors, const std::vector<std::string>& lines) {
  fmt::print("\n{}: {}\n", heading, tensors == 0 ? "none" : std::to_string(tensors));
  const int64_t listed = std::min(std::ssize(lines), kMaxListed);
  for (int64_t i = 0; i < listed; ++i) print_line("  " + lines[i]);
  if (listed < std::ssize(lines)) fmt::print("  and more, which --json lists\n");
}

// "blk.*.attn_q.weight" for "blk.12.attn_q.weight".
std::string without_numbers(std::string_view name) {
  std::string pattern;
  for (const char character : name) {
    const bool in_number = std::isdigit(static_cast<uint8_t>(character)) != 0;
    if (in_number && pattern.ends_with('.')) {
      pattern += '*';
    } else if (!in_number || !pattern.ends_with('*')) {
      pattern += character;
    }
  }
  return pattern;
}

// One line for each tensor, or for all that differ only in their layer or expert.
std::vector<std::string> summarise_unused(const std::vector<Inventory::Unused>& unused) {
  std::map<std::string, std::vector<const Inventory::Unused*>> groups;
  for (const Inventory::Unused& tensor : unused) {
    const bool by_role = tensor.role == roles::kPrediction || tensor.role == roles::kVision;
    groups[by_role ? tensor.role : without_numbers(tensor.name)].push_back(&tensor);
  }
  std::vector<std::string> lines;
  for (const auto& [pattern, tensors] : groups) {
    int64_t bytes = 0;
    for (const Inventory::Unused* tensor : tensors) bytes += tensor->bytes;
    lines.push_back(
        tensors.size() == 1
            ? fmt::format("{} ({})", tensors.front()->name, format_bytes(bytes))
            : fmt::format("{} ({} tensors, {})", pattern, tensors.size(), format_bytes(bytes)));
  }
  return lines;
}

void print_report(const Inventory& inventory) {
  print_summary(inventory);
  print_totals("type", inventory.by_type, inventory.total.bytes);
  print_totals("role", inventory.by_role, inventory.total.bytes);
  fmt::print("\n{:>7}{:>10}  {}\n", "tensors", "bytes", "shard");
  for (const auto& [path, bytes, tensors] : inventory.shards) {
    print_line(
        fmt::format("{:>7}{:>10}  {}", tensors, format_bytes(bytes), path.filename().native()));
  }
  if (!inventory.problem.empty()) return;
  std::vector<std::string> problems;
  problems.reserve(inventory.missing.size());
  for (const Inventory::Missing& tensor : inventory.missing) problems.push_back(tensor.problem);
  print_list("missing tensors", std::ssize(problems), problems);
  print_list("unused tensors", std::ssize(inventory.unused), summarise_unused(inventory.unused));
}

}  // namespace

void run_inspect(const InspectOptions& options) {
  const Inventory inventory =
      take_inventory(resolve_local_model(options.model), options.hf_overrides);
  if (options.json) {
    print_json(options.model, inventory);
  } else {
    print_report(inventory);
  }
  if (inventory.problem.empty() && inventory.missing.empty()) return;
  std::fflush(stdout);
  fail("the model cannot be served: {}",
       inventory.problem.empty() ? inventory.missing.front().problem : inventory.problem);
}

}  // namespace tacit
