#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/field.h"
#include "server/job.h"
#include "server/responses/toolbox.h"

namespace tacit::responses {

// Starts the "encrypted_content" of a reasoning item, and gives its version. The rest is the text.
constexpr std::string_view kReasoningTag = "tacit-reasoning-1:";

// How many alternatives each token of text gets, if the request `body` asks for logprobs.
std::optional<int> read_top_logprobs(const Field& body);

// Gets a response once it is whole.
using Keeper = std::function<void(const Json& response)>;

// The answer of the Responses API to the request `body`. `keeper` may be empty.
std::unique_ptr<WireFormat> make_format(const std::string& id, const Field& body, Toolbox toolbox,
                                        Keeper keeper, const ServedModel& model);

// The answer of /v1/responses/compact, whose output starts with the messages `kept`.
std::unique_ptr<WireFormat> make_compaction_format(const std::string& id,
                                                   std::span<const Message> kept);

}  // namespace tacit::responses
