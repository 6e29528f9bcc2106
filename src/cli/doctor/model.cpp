#include "base/error.h"
#include "base/progress.h"
#include "chat/template_check.h"
#include "checkpoint/hub/hub.h"
#include "cli/doctor/checks.h"
#include "cli/inventory.h"
#include "runtime/planned_model.h"
#include "tokenizer/tokenizer.h"

namespace tacit::doctor {
namespace {

Finding check_template(const ChatFormat& format) {
  try {
    if (!format.template_source) fail("the model has no chat template");
    checked_template(*format.template_source, format.special_tokens);
    return {.topic = "template", .text = "the model's chat template parses"};
  } catch (const Error& error) {
    return {Verdict::kWarning, "template", error.what(), "chat requests need --chat-template FILE"};
  }
}

Finding check_fit(const Checkpoint& checkpoint, const EngineOptions& options) {
  try {
    const PlannedModel model = preview_plan(checkpoint, options);
    Finding finding{
        .topic = "fit",
        .text = fmt::format("{} of weights and a cache of {} tokens, with {} free ({}): {}",
                            format_bytes(model.manifest.weight_bytes), model.plan.cache_tokens(),
                            format_bytes(model.memory.device_bytes()),
                            model.runner->backend().description(), describe_residency(model.plan))};
    if (options.tensor_parallel_size > 1) finding.text = "on rank 0, " + finding.text;
    if (model.plan.streams_weights) {
      finding.verdict = Verdict::kWarning;
      finding.advice =
          "what is left in the files is read as steps need it, which is slower: free some memory, "
          "or take a smaller quantisation";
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
    const Inventory inventory = take_inventory(path, options.hf_overrides);
    if (!inventory.missing.empty()) fail("{}", inventory.missing.front().problem);
    const Checkpoint checkpoint = Checkpoint::open(path, options.hf_overrides);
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
