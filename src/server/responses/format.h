#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "server/field.h"
#include "server/job.h"
#include "server/responses/toolbox.h"

namespace tacit::responses {

// Starts the "encrypted_content" of a reasoning item, and gives its version. The rest is the text.
constexpr std::string_view kReasoningTag = "tacit-reasoning-1:";

// The answer of the Responses API to the request `body`.
std::unique_ptr<WireFormat> make_format(const std::string& id, const Field& body, Toolbox toolbox,
                                        const ServedModel& model);

// The answer of /v1/responses/compact, whose output starts with the messages `kept`.
std::unique_ptr<WireFormat> make_compaction_format(const std::string& id,
                                                   std::span<const Message> kept);

}  // namespace tacit::responses
