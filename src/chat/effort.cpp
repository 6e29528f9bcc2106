#include "chat/effort.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <string_view>

#include "chat/json.h"

namespace tacit {
namespace {

enum Level { kNone, kMinimal, kLow, kMedium, kHigh, kExtraHigh, kMax, kLevels };

constexpr std::array<std::string_view, kLevels> kLevelNames = {"none", "minimal", "low", "medium",
                                                               "high", "xhigh",   "max"};

// A tie goes to the higher.
int nearest_level(const std::vector<int>& levels, int wanted) {
  return *std::ranges::min_element(levels.rbegin(), levels.rend(), {},
                                   [&](int level) { return std::abs(level - wanted); });
}

int times_named(int level, std::string_view prompt) {
  int count = 0;
  std::string word;
  for (const char c : std::string(prompt) + ' ') {
    if (std::isalpha(static_cast<uint8_t>(c)) != 0) {
      word += static_cast<char>(std::tolower(static_cast<uint8_t>(c)));
    } else {
      count += word == kLevelNames[level] ? 1 : 0;
      word.clear();
    }
  }
  return count;
}

// Which of `candidates` the template's default is: the one that its prompt names, unlike that of
// another level, or else the most ordinary.
int default_level(const std::vector<int>& candidates, std::string_view prompt,
                  std::string_view other_prompt) {
  for (const int level : candidates) {
    if (times_named(level, prompt) > times_named(level, other_prompt)) return level;
  }
  return nearest_level(candidates, kMedium);
}

// They overrule the request's own switch.
std::optional<bool> switch_among(const Json& variables) {
  for (const char* name : {"enable_thinking", "thinking"}) {
    const auto found = variables.find(name);
    if (found != variables.end() && found->is_boolean()) return found->get<bool>();
  }
  return std::nullopt;
}

}  // namespace

EffortScale::EffortScale(const Render& render)
    : has_switch_(render({.enabled = true}) != render({.enabled = false})) {
  const std::string by_default = render({.enabled = true, .effort = "sample-effort"});
  std::vector<int> defaulted;
  std::string known_prompt;
  for (int level = kNone; level < kLevels; ++level) {
    std::string prompt = render({.enabled = true, .effort = std::string(kLevelNames[level])});
    if (prompt.empty()) continue;
    if (prompt != by_default) {
      levels_.push_back(level);
      known_prompt = std::move(prompt);
    } else if (level != kNone) {
      defaulted.push_back(level);
    }
  }
  if (levels_.empty() || defaulted.empty()) return;
  levels_.push_back(default_level(defaulted, by_default, known_prompt));
  std::ranges::sort(levels_);
}

void EffortScale::fit(Conversation& conversation) const {
  Thinking& thinking = conversation.thinking;
  Json variables = parse_json(conversation.template_variables);
  if (const std::optional<bool> enabled = switch_among(variables)) thinking.enabled = enabled;
  if (const auto effort = variables.find("reasoning_effort");
      effort != variables.end() && effort->is_string()) {
    thinking.effort = effort->get<std::string>();
    variables.erase(effort);
    conversation.template_variables = json_text(variables);
  }
  if (!thinking.enabled && thinking.effort == kLevelNames[kNone]) thinking.enabled = false;
  if (levels_.empty()) return;

  auto wanted = static_cast<int>(std::ranges::find(kLevelNames, thinking.effort.value_or("")) -
                                 kLevelNames.begin());
  if (wanted == kMinimal && levels_.front() > kLow && !switch_among(variables)) {
    thinking.enabled = false;  // none is nearer than any level
  }
  if (thinking.enabled == false && !has_switch_) wanted = kNone;
  if (wanted != kLevels) thinking.effort = kLevelNames[nearest_level(levels_, wanted)];
}

}  // namespace tacit
