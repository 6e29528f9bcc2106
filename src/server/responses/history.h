#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "server/field.h"
#include "server/responses/toolbox.h"
#include "server/served_model.h"

namespace tacit::responses {

constexpr const char* kTrigger = "compaction_trigger";

// The messages that `instructions` and `items` make. The tools that the items bring join `toolbox`.
std::vector<Message> read_history(std::string_view instructions, std::span<const Field> items,
                                  Toolbox& toolbox, const ServedModel& model);

}  // namespace tacit::responses
