#pragma once

#include <variant>

#include "server/field.h"
#include "server/http.h"
#include "server/job.h"
#include "server/served_model.h"

// One function for each route. It reads the request's body and gives the answer, or the job that
// will produce it. It throws an Error if the request is at fault.
namespace tacit::routes {

using Outcome = std::variant<HttpResponse, Job>;

Outcome completions(const Field& body, const ServedModel& model);
Outcome chat_completions(const Field& body, const ServedModel& model);
Outcome responses(const Field& body, const ServedModel& model);
Outcome compact(const Field& body, const ServedModel& model);
Outcome messages(const Field& body, const ServedModel& model);
Outcome count_tokens(const Field& body, const ServedModel& model);
Outcome models(const Field& body, const ServedModel& model);
Outcome metrics(const Field& body, const ServedModel& model);
Outcome status(const Field& body, const ServedModel& model);
Outcome expert_status(const Field& body, const ServedModel& model);
Outcome tokenize(const Field& body, const ServedModel& model);
Outcome detokenize(const Field& body, const ServedModel& model);

}  // namespace tacit::routes
