#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/job.h"

namespace tacit::anthropic {

HttpResponse error_response(const ApiError& error);

struct Heading {
  std::string id;
  std::string model;
  int64_t prompt_tokens = 0;
  int64_t max_tokens = 0;
  int64_t context = 0;
};

// The answer of the Messages API.
std::unique_ptr<WireFormat> make_format(Heading heading);

}  // namespace tacit::anthropic
