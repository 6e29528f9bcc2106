#include "chat/handoff/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "chat/handoff/history.h"
#include "chat/handoff/notes/record.h"
#include "chat/handoff/outline.h"
#include "chat/handoff/section_text.h"
#include "chat/handoff/shorten.h"

namespace tacit::handoff {
namespace {

constexpr int64_t kLargestBudget = 4096;
constexpr int64_t kBudgetOfShortConversation = 512;
constexpr int64_t kSmallestRoomyContext = 4096;
constexpr int kAttemptsToShorten = 8;
constexpr size_t kShortestEnd = 512;  // bytes; rather than leave fewer, all turns are cut

constexpr std::string_view kBriefRequest =
    "Write a handoff of this chat. Keep my instructions and what failed. Mark guesses "
    "(unverified).";

std::string full_request() {
  std::string request =
      "Stop here and write a handoff: a summary from which someone who cannot see this "
      "conversation can carry on. Use only what is in it, in its language, and keep what still "
      "holds of any earlier "
      "handoff. Points with a label, such as User or Ran, are filled in for you: add what they "
      "leave out, without a label. "
      "Fill these sections with short bullet points, or with None:\n\n";
  for (const Section& section : std::span(kSections).first(kFiles)) {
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

// Unless it is asked for, a handoff leaves room for several turns before the next is due.
int64_t largest_budget(int64_t max_tokens, int64_t context) {
  const int64_t parts = max_tokens < context ? 2 : context >= kSmallestRoomyContext ? 4 : 8;
  return std::min({max_tokens, kLargestBudget, context / parts});
}

struct ChosenPrompt {
  std::vector<TokenId> tokens;
  int64_t whole_length = 0;  // if nothing were left out
};

// `space` is for the prompt and for the `wanted` tokens that the model may write. Fewer of those
// are better than reading it all again.
ChosenPrompt choose_prompt(const Conversation& conversation, const CacheScope& scope,
                           std::string_view instructions, int64_t space, int64_t wanted,
                           const Model& model) {
  std::vector<std::string> requests = {full_request(), std::string(kBriefRequest)};
  if (std::ssize(model.tokenizer.encode(requests[0])) > model.context / 5) {
    requests.erase(requests.begin());
  }
  int64_t length = 0;
  for (std::string& request : requests) {
    if (!instructions.empty()) request += fmt::format("\n\n{}", instructions);
    std::vector<TokenId> prompt =
        model.chat.appended_prompt(with_request(conversation, request), scope);
    length = std::ssize(prompt);
    if (length + (wanted + 1) / 2 <= space) return {std::move(prompt), length};
    // No request is brief enough if the conversation alone is too long.
    if (length - std::ssize(model.tokenizer.encode(request)) > space) break;
  }
  const int64_t longest = space - wanted;
  auto prompt = prompt_with_shorter_end(conversation, scope, requests[0], longest, model.chat);
  return {prompt ? std::move(*prompt)
                 : shortened_prompt(conversation, requests[0], longest, model.chat),
          length};
}

}  // namespace

Plan make_plan(Conversation conversation, GenerationRequest generation,
               std::string_view instructions, const Model& model) {
  if (!has_something_to_summarise(conversation.messages)) return {};
  Record record = make_record(conversation.messages);
  carry_on(conversation.messages);

  const int64_t space = model.context - outline_tokens(model.tokenizer);
  const int64_t most = largest_budget(generation.max_tokens, model.context);
  ChosenPrompt prompt =
      choose_prompt(conversation, generation.scope, instructions, space, (most + 1) / 2, model);
  const int64_t length = std::ssize(prompt.tokens);
  if (std::min(most, space - length) < 1) {
    throw NoRoom(
        fmt::format("prompt is too long: {} tokens > {} maximum, even when shortened for "
                    "a handoff",
                    length + model.context - space + 1, model.context));
  }

  // An earlier handoff is not halved again, or a few in a row would leave nothing of it.
  const int64_t earlier = std::ssize(model.tokenizer.encode(record.earlier));
  Plan plan{.prose = model.grammars.compile(prose_grammar()),
            .budget = std::min(
                most, std::max((prompt.whole_length + earlier) / 2, kBudgetOfShortConversation))};
  plan.spare_notes =
      Notebook(std::move(record.notes), record.mentions, plan.budget, model.tokenizer);
  // Under half, so that the model keeps half though some of its items are dropped. The notes need
  // no room in the context, so they also get what the model has none for.
  plan.notes =
      plan.spare_notes.take_best(std::max(plan.budget * 7 / 16, plan.budget - (space - length)));
  plan.checker = Checker(std::move(record),
                         fmt::format("{} {} {}", full_request(), kBriefRequest, instructions));
  for (const std::vector<std::string>& lines : plan.notes.lines) {
    for (const std::string& line : lines) plan.checker.remember(line);
  }
  generation.prompt = std::move(prompt.tokens);
  generation.max_tokens = std::min(plan.budget - plan.notes.tokens, space - length);
  plan.generation = std::move(generation);
  return plan;
}

}  // namespace tacit::handoff
