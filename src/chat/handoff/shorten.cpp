#include "chat/handoff/shorten.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "chat/json.h"

namespace tacit::handoff {
namespace {

constexpr size_t kMarkupBytes = 24;
constexpr size_t kShortestText = 96;
constexpr size_t kFewestTexts = 16;  // rather than cut texts shorter than this share, turns go
constexpr std::string_view kGap = "\n[...]\n";
constexpr std::string_view kTurnsLeftOut = "\n\n[Some later messages are left out here.]";

// If no text were longer than `longest`.
size_t size_of(std::span<const Message> messages, size_t longest) {
  size_t bytes = 0;
  for (const Message& message : messages) {
    bytes += kMarkupBytes + std::min(message.content.size(), longest);
    for (const ToolCall& call : message.tool_calls) {
      bytes += kMarkupBytes + std::min(call.arguments.size(), longest);
    }
  }
  return bytes;
}

// From one reply up to another, so that roles still alternate and calls keep their results.
// Returns the message before the gap, if there is one.
Message* drop_turns(std::vector<Message>& messages, size_t bytes, size_t longest) {
  const auto first = std::ranges::find(messages, Role::kAssistant, &Message::role);
  if (first == messages.begin()) return nullptr;
  size_t size = size_of(messages, longest);
  auto kept = first;
  while (size > bytes && kept != messages.end()) {
    const auto next = std::ranges::find(kept + 1, messages.end(), Role::kAssistant, &Message::role);
    if (next == messages.end()) break;
    size -= size_of({kept, next}, longest);
    kept = next;
  }
  return kept == first ? nullptr : &*(messages.erase(first, kept) - 1);
}

}  // namespace

std::string without_middle(std::string_view text, size_t longest) {
  const auto character_start = [&](size_t at) {
    while (at > 0 && (static_cast<uint8_t>(text[at]) & 0xc0) == 0x80) --at;
    return at;
  };
  const size_t half = (longest - kGap.size()) / 2;
  return std::string(text.substr(0, character_start(half)))
      .append(kGap)
      .append(text.substr(character_start(text.size() - half)));
}

size_t size_in_bytes(std::span<const Message> messages) {
  return size_of(messages, SIZE_MAX);
}

std::vector<Message> shortened(std::vector<Message> messages, size_t bytes) {
  size_t longest = std::max(bytes / kFewestTexts, kShortestText);
  Message* before_gap = drop_turns(messages, bytes, longest);
  for (size_t step = bytes; step > 0; step /= 2) {
    if (size_of(messages, longest + step) <= bytes) longest += step;
  }
  for (Message& message : messages) {
    message.reasoning.reset();
    if (message.content.size() > longest) {
      message.content = without_middle(message.content, longest);
    }
    for (ToolCall& call : message.tool_calls) {
      if (call.arguments.size() <= longest) continue;
      call.arguments = json_text({{"shortened", without_middle(call.arguments, longest)}});
    }
  }
  if (before_gap != nullptr) before_gap->content += kTurnsLeftOut;
  return messages;
}

}  // namespace tacit::handoff
