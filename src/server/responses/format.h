#pragma once

#include <memory>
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

}  // namespace tacit::responses
