#include "base/error.h"
#include "base/progress.h"
#include "base/system_memory.h"
#include "chat/chat_template.h"
#include "checkpoint/hub/hub.h"
#include "cli/doctor/checks.h"
#include "cli/inventory.h"
#include "runtime/planning.h"
#include "tokenizer/tokenizer.h"

namespace tacit::doctor {
namespace {

Finding check_template(const ChatFormat& format) {
  try {
    if (!format.template_source) fail("the model has no chat template");
    const ChatTemplate parsed(*format.template_source, format.special_tokens);
    return {.topic = "template", .text = "the model's chat template parses"};
  } catch (const Error& error) {
    return {Verdict::kWarning, "template", error.what(), "chat requests need --chat-template FILE"};
  }
}

// Of rank 0, whose share is the largest.
Finding check_fit(const Checkpoint& checkpoint, EngineOptions options) {
  options.backend.parallelism.group = make_detached_rank(0, options.tensor_parallel_size);
  options.supposed.host_bytes = available_memory_bytes() / options.tensor_parallel_size;
  try {
    const Plan plan =
        plan_model(checkpoint, options, choose_device(options.device, options.backend));
    const Backend& backend = plan.runner->backend();
    Finding finding{.topic = "fit",
                    .text = fmt::format("{} of weights and a cache of {} tokens, with {} free ({})",
                                        format_bytes(plan.footprint.weight_bytes),
                                        plan.limits.scheduler.pages * kPageSlots,
                                        format_bytes(plan.available_bytes), backend.description())};
    if (options.tensor_parallel_size > 1) finding.text = "on rank 0, " + finding.text;
    if (!backend.device_memory() && plan.footprint.weight_bytes > plan.available_bytes) {
      finding.verdict = Verdict::kWarning;
      finding.advice =
          "the rest will be read from the disk at each step: free some memory, or take a smaller "
          "quantisation";
    }
    return finding;
  } catch (const Error& error) {
    return {Verdict::kProblem, "fit", error.what(),
            "change that flag, or mend what the findings above name"};
  }
}

}  // namespace

Findings check_model(const EngineOptions& options) {
  try {
    const std::filesystem::path path = resolve_local_model(options.model);
    const Inventory inventory = take_inventory(path);
    if (!inventory.missing.empty()) fail("{}", inventory.missing.front().problem);
    const Checkpoint checkpoint = Checkpoint::open(path);
    const Tokenizer tokenizer(checkpoint.vocabulary());
    const size_t files = inventory.shards.size();
    return {{.topic = "model",
             .text = fmt::format("{}, {} in {} {} file{}, with every tensor",
                                 inventory.config.architecture, format_bytes(inventory.total.bytes),
                                 files, inventory.format, files == 1 ? "" : "s")},
            check_template(checkpoint.chat_format()),
            check_fit(checkpoint, options)};
  } catch (const Error& error) {
    return {
        {Verdict::kProblem, "model", error.what(),
         "check the path, or download the file again; tacit inspect shows what the files hold"}};
  }
}

}  // namespace tacit::doctor
