#include "base/phase.h"

#include <mutex>
#include <utility>

namespace tacit {
namespace {

struct Board {
  std::mutex mutex;
  Phase phase{.name = "starting"};
  std::optional<Phase> job;
};

Board& board() {
  static Board the_board;
  return the_board;
}

}  // namespace

void enter_phase(std::string name) {
  const std::scoped_lock lock(board().mutex);
  board().phase = {.name = std::move(name)};
}

void show_job(Phase job) {
  const std::scoped_lock lock(board().mutex);
  board().job = std::move(job);
}

void clear_job() {
  const std::scoped_lock lock(board().mutex);
  board().job.reset();
}

Phase current_phase() {
  const std::scoped_lock lock(board().mutex);
  return board().job.value_or(board().phase);
}

}  // namespace tacit
