#pragma once

#include <string>
#include <utility>

#include "base/error.h"

namespace tacit {

constexpr const char* kContextOverflow = "context_length_exceeded";
constexpr const char* kShuttingDown = "shutting_down";

// Why a request failed, in terms that each API puts into its own error shape.
struct ApiError : Error {
  ApiError(int http_status, const std::string& message, std::string error_code,
           std::string field = {})
      : Error(message), status(http_status), code(std::move(error_code)), param(std::move(field)) {}

  int status;
  std::string code;   // for programs, such as "context_length_exceeded"
  std::string param;  // the field at fault, if there is one
};

}  // namespace tacit
