#pragma once

#include <cstdint>
#include <vector>

#include "chat/reply.h"
#include "server/field.h"
#include "server/job.h"
#include "server/served_model.h"

// The request fields that Completions and Chat Completions share.
namespace tacit::openai {

constexpr int64_t kMaxTopLogprobs = 20;
constexpr int64_t kMaxChoices = 256;  // in one request: its prompts times n

// How to sample and when to stop. The prompt, max_tokens and logprobs are left to the caller.
ReplyRequest read_reply_options(const Field& body, const ServedModel& model);

// n: how many choices each prompt gets.
int64_t read_choice_count(const Field& body);

// Adds `count` choices like `options` for `prompt`, which came from the field `source`. Throws an
// ApiError if the prompt is empty or longer than the context.
void add_choices(Job& job, ReplyRequest options, int64_t count, std::vector<TokenId> prompt,
                 const Field& source, const ServedModel& model);

}  // namespace tacit::openai
