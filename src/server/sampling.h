#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/reply.h"
#include "grammar/spec.h"
#include "server/field.h"
#include "server/job.h"
#include "server/routes.h"
#include "server/served_model.h"

// The request fields that every route which generates text shares.
namespace tacit {

constexpr int64_t kMaxTopLogprobs = 20;
constexpr int64_t kMaxChoices = 256;  // in one request: its prompts times n

// How to sample and when to stop. The prompt, max_tokens and logprobs are left to the caller.
ReplyRequest read_reply_options(const routes::Request& incoming, const ServedModel& model);

std::vector<std::string> read_stop_strings(const Field& field);

// n: how many choices each prompt gets.
int64_t read_choice_count(const Field& body);

// Adds `count` choices like `options`, whose prompt came from the field `source`. Throws an
// ApiError if the prompt is empty or longer than the context, or the grammar cannot be enforced.
void add_choices(Job& job, ReplyRequest options, const std::optional<GrammarSpec>& grammar,
                 int64_t count, const Field& source, const ServedModel& model);

}  // namespace tacit
