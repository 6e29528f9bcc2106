#pragma once

#include <functional>
#include <memory>

#include "backend/create.h"
#include "checkpoint/checkpoint.h"
#include "engine/engine.h"
#include "engine/model_executor.h"
#include "engine/speculation/model_drafter.h"
#include "engine/speculation/ngram_drafter.h"
#include "models/draft_model.h"
#include "support/files.h"

namespace tacit::test {

enum class DraftsBy { kNothing, kNgrams, kMtp, kItself };

struct DraftingSetup {
  DraftsBy by = DraftsBy::kNothing;
  int64_t nodes = 8;
  int64_t children = 3;
  int64_t pages = 256;
  const TempDir* folder = nullptr;  // its store has only the target's streams
  std::function<std::unique_ptr<Drafter>(std::unique_ptr<Drafter>)> wrap;
};

// An engine that verifies drafts of a fixed size.
inline std::unique_ptr<Engine> start_drafting(const Checkpoint& checkpoint,
                                              std::unique_ptr<Backend> backend,
                                              const DraftingSetup& setup) {
  const int64_t vocabulary = checkpoint.config().vocabulary;
  auto runner = std::make_unique<ModelRunner>(checkpoint, std::move(backend), StepLimits{96, 64});
  std::unique_ptr<BlockStore> store;
  if (setup.folder != nullptr) {
    store = std::make_unique<BlockStore>(setup.folder->path(), 1 << 30, "",
                                         runner->cache_bytes_per_slot());
  }
  Drafters drafters;
  if (setup.by == DraftsBy::kNgrams) {
    drafters.push_back(std::make_unique<NgramDrafter>());
  } else if (setup.by != DraftsBy::kNothing) {
    const auto make = setup.by == DraftsBy::kMtp ? make_mtp_layer : make_small_model;
    drafters.push_back(
        std::make_unique<ModelDrafter>(make(checkpoint, *runner), runner->backend(), vocabulary));
  }
  if (setup.wrap) drafters.front() = setup.wrap(std::move(drafters.front()));
  runner->load(setup.pages);
  const EnginePolicy policy{
      .speculation = {.always = true, .nodes = setup.nodes, .children = setup.children}};
  return std::make_unique<Engine>(std::make_unique<ModelExecutor>(std::move(runner), vocabulary),
                                  EngineLimits{{setup.pages, 8, 96, 64}, 256, vocabulary}, policy,
                                  std::move(store), std::move(drafters));
}

}  // namespace tacit::test
