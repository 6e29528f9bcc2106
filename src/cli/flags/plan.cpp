#include <map>
#include <string>

#include "cli/commands.h"
#include "cli/flags/commands.h"
#include "cli/flags/engine.h"

namespace tacit {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr int64_t kGB = 1'000'000'000;

// From NVIDIA's data sheets. Hopper's rate is the one measured without wgmma, which only the GEMMs
// use.
std::map<std::string, Card> known_cards() {
  return {
      {"rtx-3090", {24 * kGiB, 936 * kGB, 71}},   {"rtx-4090", {24 * kGiB, 1008 * kGB, 165}},
      {"rtx-5090", {32 * kGiB, 1792 * kGB, 210}}, {"rtx-pro-6000", {95 * kGiB, 1792 * kGB, 504}},
      {"a100", {80 * kGiB, 2039 * kGB, 312}},     {"h100", {79 * kGiB, 3350 * kGB, 648}},
      {"h200", {140 * kGiB, 4800 * kGB, 648}}};
}

void add_machine(const Command& command, MachineDescription& machine) {
  command.group("A machine other than this one");
  command.choice("--gpu", machine.card, known_cards(), "A known card, for each rank");
  command.size("--gpu-memory", machine.gpu_memory_bytes, "Memory of each card, such as 96GB");
  command.size("--gpu-bandwidth", machine.gpu_bytes_a_second, "Bytes that a card reads a second");
  command.number("--gpu-tflops", machine.gpu_tflops, 1, 1e6, "A card's dense BF16 rate");
  command.size("--memory", machine.memory_bytes, "Free memory of the host");
  command.size("--memory-bandwidth", machine.memory_bytes_a_second,
               "Bytes that the host reads a second");
  command.size("--disk-bandwidth", machine.disk_bytes_a_second,
               "Bytes that the model's disk reads a second [default: measured, if it is there]");
  command.number("--all-reduce-us", machine.all_reduce_microseconds, 0, 1e6,
                 "Microseconds that a small all-reduce takes; the peer all-reduce is given half");
  command.size("--link-bandwidth", machine.link_bytes_a_second,
               "Bytes a second from a rank to the next, and from the host to a card");
}

}  // namespace

void add_types(const Command& command, AssumedTypes& types) {
  std::map<std::string, std::optional<WeightType>> names;
  for (const WeightType type : all_weight_types())
    names[std::string(block_layout(type).name)] = type;
  command.group("With a config.json as the model");
  command.choice("--expert-type", types.experts, names, "Type of the routed experts");
  command.choice("--weight-type", types.others, names, "Type of the other weights");
}

void add_plan(const Command& program) {
  const Command command =
      program.subcommand("plan", "Say whether and how a model fits, and estimate its speed");
  PlanOptions& options = command.runs(run_plan);
  add_model(command, options.engine.model).required();
  command.integer("-d,--depth", options.depth, {0, kMaxCacheTokens},
                  "Tokens of context that the estimates start from");
  command.integer("--streams", options.streams, {1, kMaxCount},
                  "Requests that run together, in the second estimate");
  command.number("--draft-acceptance", options.draft_acceptance, 0, 1,
                 "Chance that an MTP draft is accepted, if those before it were");
  add_json_flag(command, options.json);
  add_types(command, options.types);
  add_machine(command, options.machine);
  command.record_later_flags(options.serve_flags);
  add_engine_options(command, options.engine);
  add_serving_options(command, options.engine);
}

}  // namespace tacit
