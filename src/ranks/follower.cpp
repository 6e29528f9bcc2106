#include "ranks/follower.h"

#include <array>
#include <exception>
#include <optional>
#include <utility>

#include "backend/draft_chains.h"
#include "base/error.h"
#include "base/system_memory.h"
#include "engine/stopwatch.h"
#include "ranks/commands.h"
#include "ranks/step_times.h"
#include "ranks/world.h"

namespace tacit::ranks {
namespace {

class Follower {
 public:
  Follower(ModelRunner& runner, DraftModel* draft_model)
      : runner_(runner), draft_model_(draft_model) {}

  // Returns the answer, if the command has one.
  std::optional<Message> obey(Command command, Decoder& arguments);

 private:
  void step(Decoder& arguments);
  void chained_step(Decoder& arguments);
  void profiled_step(Decoder& arguments);

  ModelRunner& runner_;
  DraftModel* draft_model_;
  Step step_;
  int unfinished_draws_ = 0;
  int unfinished_chains_ = 0;
  StepTimes times_;
};

std::optional<Message> Follower::obey(Command command, Decoder& arguments) {
  Backend& backend = runner_.backend();
  const auto number = [&] { return arguments.take<int64_t>(); };
  switch (command) {
    case Command::kLoad:
      runner_.load(arguments.take<PoolSizes>());
      return Message();
    case Command::kStep:
      step(arguments);
      return std::nullopt;
    case Command::kChains:
      chained_step(arguments);
      return std::nullopt;
    case Command::kFollow:
      step_ = arguments.take<Step>();
      draft_model_->follow(step_, arguments.take<std::vector<TokenId>>());
      return std::nullopt;
    case Command::kGuess: {
      step_ = arguments.take<Step>();
      const auto sources = arguments.take<std::vector<int64_t>>();
      draft_model_->guess(step_, sources, arguments.take<bool>());
      return std::nullopt;
    }
    case Command::kCopySlots: {
      const auto [from, to, count] = arguments.take<std::array<int64_t, 3>>();
      backend.copy_slots(from, to, count);
      return std::nullopt;
    }
    case Command::kExportSlots: {
      const int64_t first = number();
      Message slots(number() * runner_.cache_bytes_per_slot());
      if (!slots.empty()) backend.export_slots(first, slots);
      return slots;
    }
    case Command::kImportSlots: {
      const int64_t first = number();
      const auto slots = arguments.take<Message>();
      if (!slots.empty()) backend.import_slots(first, slots);
      return std::nullopt;
    }
    case Command::kAcceptDrafts:
      step_ = arguments.take<Step>();
      runner_.accept(step_);
      return std::nullopt;
    case Command::kExportState: {
      const std::span state = backend.export_state(arguments.take<int32_t>());
      return Message(state.begin(), state.end());
    }
    case Command::kImportState: {
      const auto slot = arguments.take<int32_t>();
      const auto state = arguments.take<Message>();
      if (!state.empty()) backend.import_state(slot, state);
      return std::nullopt;
    }
    case Command::kMeasure:
      backend.measure_ceilings();
      return Message();
    case Command::kProfiledStep:
      profiled_step(arguments);
      return std::nullopt;
    case Command::kTakeTimes: {
      const StepTimes times = std::exchange(times_, {});
      return encode(times.busy, times.collectives);
    }
    case Command::kPeakMemory:
      return encode(peak_resident_bytes());
  }
  fail("rank 0 has sent an unknown command");
}

void Follower::step(Decoder& arguments) {
  // Rank 0 has at most two steps in flight, so it has finished the older one, and this is no wait.
  TokenDrawer* drawer = runner_.backend().token_drawer();
  for (; unfinished_draws_ > 1; --unfinished_draws_) drawer->finish();

  step_ = arguments.take<Step>();
  const auto draws = arguments.take<std::vector<Draw>>();
  const Rows logits = runner_.start(step_, arguments.take<Range>());
  if (!draws.empty()) {
    drawer->start(logits, draws);
    ++unfinished_draws_;
  }
}

void Follower::chained_step(Decoder& arguments) {
  for (; unfinished_chains_ > 1; --unfinished_chains_) runner_.backend().draft_chains()->finish();
  step_ = arguments.take<Step>();
  runner_.start_chains(step_, {arguments.take<int32_t>(), arguments.take<std::vector<Chain>>()});
  ++unfinished_chains_;
}

void Follower::profiled_step(Decoder& arguments) {
  const Stopwatch stopwatch;
  step_ = arguments.take<Step>();
  Profiler profiler(runner_.backend());
  runner_.run(step_, profiler);
  times_.busy += stopwatch.seconds();
  for (const double seconds : collective_seconds(profiler.events())) {
    times_.collectives.push_back(seconds);
  }
}

}  // namespace

void follow(World& world, ModelRunner& runner, DraftModel* draft_model) {
  Follower follower(runner, draft_model);
  try {
    const bool on_card = runner.backend().device_memory().has_value();
    while (true) {
      const Message message = world.receive(0);
      Decoder arguments(message);
      const auto command = arguments.take<Command>();
      // A load may sleep for long, on a slow disk or until the other ranks have loaded too.
      std::optional<Watch::Busy> busy;
      if (command != Command::kLoad) busy.emplace(world.watch());
      if (const std::optional answer = follower.obey(command, arguments)) world.send(0, *answer);
      busy.reset();
      // A card's fault shows only when it is waited for, and rank 0 may be waiting for that card.
      if (on_card && !world.hears(0, Watch::kBeat)) runner.backend().read({});
    }
  } catch (const std::exception& error) {
    world.abort(error.what());
  }
}

}  // namespace tacit::ranks
