#include "base/cancellation.h"

#include <utility>

namespace tacit {
namespace {

thread_local std::stop_token current_stop_token;

}  // namespace

Cancellable::Cancellable(std::stop_token token)
    : outer_(std::exchange(current_stop_token, std::move(token))) {}

Cancellable::~Cancellable() {
  current_stop_token = std::move(outer_);
}

void throw_if_cancelled() {
  if (current_stop_token.stop_requested()) throw Cancelled();
}

}  // namespace tacit
