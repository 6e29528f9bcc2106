#include "chat/handoff/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "chat/handoff/history.h"
#include "chat/handoff/outline.h"
#include "chat/handoff/paths.h"
#include "chat/handoff/section_text.h"
#include "chat/handoff/shorten.h"

namespace tacit::handoff {
namespace {

constexpr int64_t kLargestBudget = 4096;
constexpr int64_t kBudgetOfShortConversation = 512;
constexpr int kAttemptsToShorten = 8;
constexpr size_t kShortestEnd = 512;  // bytes; rather than leave fewer, all turns are cut

constexpr std::string_view kBriefRequest =
    "Write a handoff of this chat. Keep my instructions and what failed. Mark guesses "
    "(unverified).";

std::string full_request() {
  std::string request =
      "Stop here and write a handoff: a summary from which someone who cannot see this "
      "conversation can carry on. Use only what is in it, and keep what still holds of any earlier "
      "handoff. Fill these sections with short bullet points, or with None:\n\n";
  for (const Section& section : kSections) {
    request += fmt::format("{}: {}.\n", section.heading, section.purpose);
  }
  return request +
         "\nPut (unverified) after every claim that was not checked, such as a suspected cause. "
         "Never state a guess as a diagnosis.";
}

// What the engine writes after the prompt, at most.
int64_t outline_tokens(const Tokenizer& tokenizer) {
  std::string outline;
  for (const Section& section : kSections) outline += fmt::format("…\n\n## {}\n-", section.heading);
  return std::ssize(tokenizer.encode(outline));
}

// Ends the conversation with the request, and with the start of the answer.
Conversation with_request(Conversation conversation, std::string_view request) {
  std::vector<Message>& messages = conversation.messages;
  if (messages.back().role == Role::kUser) {
    messages.back().content += fmt::format("\n\n{}", request);
  } else {
    messages.push_back({.content = std::string(request)});
  }
  messages.push_back({.role = Role::kAssistant, .content = fmt::format("{}-", kFirstHeading)});
  conversation.continue_final_message = true;
  return conversation;
}

// Cuts only what has come since the last reply, so that all before it is still cached.
std::optional<std::vector<TokenId>> prompt_with_shorter_end(Conversation conversation,
                                                            const CacheScope& scope,
                                                            std::string_view request,
                                                            int64_t longest,
                                                            const ChatModel& chat) {
  std::vector<Message>& messages = conversation.messages;
  const auto end =
      std::ranges::find(messages.rbegin(), messages.rend(), Role::kAssistant, &Message::role)
          .base();
  if (end == messages.begin()) return std::nullopt;
  const std::vector<Message> latest(end, messages.end());
  const size_t answered = messages.size() - latest.size();
  std::optional<std::vector<TokenId>> best;
  for (size_t bytes = kShortestEnd; bytes < size_in_bytes(latest); bytes *= 2) {
    messages.resize(answered);
    std::ranges::move(shortened(latest, bytes), std::back_inserter(messages));
    std::vector<TokenId> prompt = chat.appended_prompt(with_request(conversation, request), scope);
    if (std::ssize(prompt) > longest) break;
    best = std::move(prompt);
  }
  return best;
}

std::vector<TokenId> shortened_prompt(const Conversation& conversation, std::string_view request,
                                      int64_t longest, const ChatModel& chat) {
  Conversation shorter = conversation;
  size_t bytes = size_in_bytes(conversation.messages);
  std::vector<TokenId> prompt;
  for (int attempt = 0; attempt < kAttemptsToShorten; ++attempt) {
    // The tools are not what is summarised, so they go before much of the conversation does.
    if (attempt == 2) {
      if (!shorter.tools.empty()) bytes = size_in_bytes(conversation.messages);
      shorter.tools.clear();
    }
    shorter.messages = shortened(conversation.messages, bytes);
    prompt = chat.rendered_prompt(with_request(shorter, request));
    if (std::ssize(prompt) <= longest) break;
    const double fit = static_cast<double>(std::max<int64_t>(longest, 0)) / std::ssize(prompt);
    bytes = static_cast<size_t>(static_cast<double>(bytes) * fit * (0.95 - 0.05 * attempt));
  }
  return prompt;
}

// `space` is for the prompt and the budget. A smaller budget is better than reading it all again.
std::vector<TokenId> choose_prompt(const Conversation& conversation, const CacheScope& scope,
                                   std::string_view instructions, int64_t space, int64_t budget,
                                   const Model& model) {
  std::vector<std::string> requests = {full_request(), std::string(kBriefRequest)};
  if (std::ssize(model.tokenizer.encode(requests[0])) > model.context / 5) {
    requests.erase(requests.begin());
  }
  for (std::string& request : requests) {
    if (!instructions.empty()) request += fmt::format("\n\n{}", instructions);
    std::vector<TokenId> prompt =
        model.chat.appended_prompt(with_request(conversation, request), scope);
    if (std::ssize(prompt) + (budget + 1) / 2 <= space) return prompt;
  }
  const int64_t longest = space - budget;
  auto prompt = prompt_with_shorter_end(conversation, scope, requests[0], longest, model.chat);
  return prompt ? std::move(*prompt)
                : shortened_prompt(conversation, requests[0], longest, model.chat);
}

}  // namespace

Plan make_plan(Conversation conversation, GenerationRequest generation,
               std::string_view instructions, const Model& model) {
  if (!has_something_to_summarise(conversation.messages)) return {};
  const std::vector<std::string> paths = find_paths(conversation.messages);
  carry_on(conversation.messages);

  const int64_t space = model.context - outline_tokens(model.tokenizer);
  const int64_t budget = std::min({generation.max_tokens, kLargestBudget, model.context / 8});
  generation.prompt =
      choose_prompt(conversation, generation.scope, instructions, space, budget, model);
  const int64_t length = std::ssize(generation.prompt);
  generation.max_tokens =
      std::min({budget, space - length, std::max(length / 2, kBudgetOfShortConversation)});
  if (generation.max_tokens < 1) {
    throw NoRoom(
        fmt::format("prompt is too long: {} tokens > {} maximum, even when shortened for "
                    "a handoff",
                    length + model.context - space + 1, model.context));
  }
  return {.generation = std::move(generation),
          .prose = model.grammars.compile(prose_grammar()),
          .paths = paths.empty() ? nullptr : model.grammars.compile(paths_grammar(paths))};
}

}  // namespace tacit::handoff
