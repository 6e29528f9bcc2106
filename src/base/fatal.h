#pragma once

#include <functional>
#include <string_view>

#include "base/error.h"

// Failures that a restart of the process may cure.
namespace tacit {

// One that can be thrown, such as a network that stays down.
class TemporaryError : public Error {
 public:
  using Error::Error;
};

// One that cannot, such as a lost GPU or rank: other threads may be stuck for good. Logs the cause,
// calls the FatalHandler if there is one, and exits with status 1. Any thread may call it, and the
// first to do so is heard.
[[noreturn]] void die(std::string_view cause);

// While it lives, die() calls `last_act`, which may exit with a status of its own.
class FatalHandler {
 public:
  explicit FatalHandler(std::function<void(std::string_view cause)> last_act);
  ~FatalHandler();
  FatalHandler(const FatalHandler&) = delete;
  FatalHandler& operator=(const FatalHandler&) = delete;
};

}  // namespace tacit
