#pragma once

#include "models/draft_model.h"
#include "models/runner.h"

namespace tacit::ranks {

class World;

// Does to this rank's share of a model whatever rank 0's Mirror asks, until the process ends.
// `draft_model` may be null. An error ends all ranks.
[[noreturn]] void follow(World& world, ModelRunner& runner, DraftModel* draft_model);

}  // namespace tacit::ranks
