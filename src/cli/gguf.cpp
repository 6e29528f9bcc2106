#include <fmt/core.h>

#include "checkpoint/hub/hub.h"
#include "cli/commands.h"

namespace tacit {
namespace {

IfExists if_exists(const GgufOptions& options) {
  return options.force ? IfExists::kOverwrite : IfExists::kFail;
}

}  // namespace

void run_gguf_merge(const GgufOptions& options) {
  merge_gguf(resolve_local_model(options.model), options.output, if_exists(options));
  fmt::print("{}\n", options.output.native());
}

void run_gguf_split(const GgufOptions& options) {
  for (const std::filesystem::path& shard :
       split_gguf(resolve_local_model(options.model), options.output, options.limits,
                  if_exists(options))) {
    fmt::print("{}\n", shard.native());
  }
}

}  // namespace tacit
