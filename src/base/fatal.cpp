#include "base/fatal.h"

#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "base/standard_error.h"

namespace tacit {
namespace {

// die() never releases it, so what a handler refers to stays alive until the exit.
std::mutex mutex;
std::function<void(std::string_view)> handler;

}  // namespace

void die(std::string_view cause) {
  mutex.lock();
  log::error("{}; exiting", cause);
  flush_standard_error();
  if (handler) handler(cause);
  std::_Exit(EXIT_FAILURE);
}

FatalHandler::FatalHandler(std::function<void(std::string_view)> last_act) {
  const std::scoped_lock lock(mutex);
  check(!handler, "there is one FatalHandler at a time");
  handler = std::move(last_act);
}

FatalHandler::~FatalHandler() {
  const std::scoped_lock lock(mutex);
  handler = nullptr;
}

}  // namespace tacit
