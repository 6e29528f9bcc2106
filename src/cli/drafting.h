#pragma once

#include <cstdint>
#include <string>

#include "checkpoint/checkpoint.h"
#include "engine/speculation/drafter.h"
#include "models/runner.h"

namespace tacit {

// What --speculative asks for.
struct Drafting {
  Drafters drafters;
  bool always = false;
  std::string description;  // for the log

  // The disk tier keeps a draft model's entries, and so needs another identity. It leaves out the
  // MTP layer's, so that a folder is of use whether or not that layer runs.
  std::string disk_identity_suffix;
  int64_t disk_slot_bytes = 0;
};

// What auto does with the MTP layer of a model that has one.
enum class OptionalMtp { kTake, kLeave };

// `choice` is off, auto, mtp, ngram, or the name of a model, which is downloaded if need be.
// Declares any weights on the runner's back end, so it comes before loading.
Drafting prepare_drafting(const std::string& choice, OptionalMtp optional_mtp, bool has_disk_tier,
                          const Checkpoint& target, ModelRunner& runner);

}  // namespace tacit
