#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"

namespace tacit {

// The efforts of reasoning that a template tells apart. Most know two or three words and take any
// other for their default, which may be the most.
class EffortScale {
 public:
  // Gives the prompt for a sample conversation, or nothing if the template refuses the settings.
  using Render = std::function<std::string(const Thinking&)>;

  explicit EffortScale(const Render& render);

  // Changes the effort, also among the template's variables, to the nearest that the template
  // knows. Afterwards, `thinking.enabled` is false if the model must not reason.
  void fit(Conversation& conversation) const;

 private:
  bool has_switch_;
  std::vector<int> levels_;  // rising; empty if no effort changes the prompt
};

}  // namespace tacit
