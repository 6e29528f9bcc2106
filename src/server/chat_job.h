#pragma once

#include <cstdint>

#include "server/chat_request.h"
#include "server/job.h"
#include "server/served_model.h"

namespace tacit {

// The job that answers `request`, without its id and wire format: a reply, a handoff, or a
// compaction and then a reply. `model` must outlive it. Throws an ApiError if the request is at
// fault.
Job make_chat_job(ChatRequest request, int64_t choices, const ServedModel& model);

}  // namespace tacit
