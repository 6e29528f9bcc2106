#include "ranks/mirror.h"

#include <exception>

#include "base/system_memory.h"
#include "ranks/world.h"

namespace tacit::ranks {

int Mirror::ranks() const {
  return world_ != nullptr ? world_->size() : 1;
}

void Mirror::load(PoolSizes pools, FunctionRef<void()> own_part) const {
  tell_all(encode(Command::kLoad, pools));
  own_part();
  answers();
}

void Mirror::together(const Message& command, FunctionRef<void()> own_part) const {
  if (world_ == nullptr) return own_part();
  tell_all(command);
  try {
    const Watch::Busy busy(world_->watch());
    own_part();
  } catch (const std::exception& error) {
    world_->abort(error.what());
  }
}

std::span<const float> Mirror::run(ModelRunner& runner, const Step& step) const {
  std::span<const float> logits;
  const Range all{0, std::ssize(step.output_rows)};
  together(encode(Command::kStep, step, std::vector<Draw>(), all),
           [&] { logits = runner.run(step); });
  return logits;
}

std::span<const float> Mirror::run(ModelRunner& runner, const Step& step,
                                   Profiler& profiler) const {
  std::span<const float> logits;
  together(encode(Command::kProfiledStep, step), [&] { logits = runner.run(step, profiler); });
  return logits;
}

void Mirror::copy_slots(Backend& backend, int64_t from, int64_t to, int64_t count) const {
  tell_all(encode(Command::kCopySlots, from, to, count));
  backend.copy_slots(from, to, count);
}

Ceilings Mirror::measure_ceilings(Backend& backend) const {
  tell_all(encode(Command::kMeasure));
  const Ceilings ceilings = backend.measure_ceilings();
  answers();
  return ceilings;
}

std::vector<StepTimes> Mirror::take_times() const {
  tell_all(encode(Command::kTakeTimes));
  std::vector<StepTimes> times;
  for (const Message& answer : answers()) {
    Decoder decoder(answer);
    times.push_back({decoder.take<double>(), decoder.take<std::vector<double>>()});
  }
  return times;
}

std::vector<int64_t> Mirror::peak_resident_bytes() const {
  tell_all(encode(Command::kPeakMemory));
  std::vector<int64_t> bytes{tacit::peak_resident_bytes()};
  for (const Message& answer : answers()) bytes.push_back(Decoder(answer).take<int64_t>());
  return bytes;
}

void Mirror::tell(int rank, const Message& command) const {
  world_->send(rank, command);
}

void Mirror::tell_all(const Message& command) const {
  for (int rank = 1; rank < ranks(); ++rank) tell(rank, command);
}

std::vector<Message> Mirror::answers() const {
  std::vector<Message> messages;
  for (int rank = 1; rank < ranks(); ++rank) messages.push_back(world_->receive(rank));
  return messages;
}

}  // namespace tacit::ranks
