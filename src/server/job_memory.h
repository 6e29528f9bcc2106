#pragma once

#include <cstdint>

#include "chat/reply.h"

// Estimates, in bytes, of the memory that a job takes.
namespace tacit::job_memory {

// From its submission to its end, in the engine and in its parser.
int64_t of_choice(const ReplyRequest& choice);

// What the scores of its prompt will take: as numbers, as a tree of JSON, and as text.
struct PromptScores {
  int64_t numbers = 0;
  int64_t tree = 0;
  int64_t text = 0;
};
PromptScores of_prompt_scores(const GenerationRequest& request);

// The tokens of `part`, while they wait for the rest of their answer.
int64_t of_tokens(const Reply& part);

// The logprobs of `reply`, while they are a tree of JSON.
int64_t of_tree(const Reply& reply);

}  // namespace tacit::job_memory
