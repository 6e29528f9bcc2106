#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.h"
#include "engine/policy.h"
#include "engine/speculation/drafter.h"
#include "models/draft_model.h"
#include "models/runner.h"

namespace tacit {

// What --speculative asks for.
struct Drafting {
  Drafters drafters;                  // those that need no model
  std::unique_ptr<DraftModel> model;  // may be null
  bool always = false;
  std::string description;    // for the log; empty if nothing drafts
  int64_t chain_lengths = 0;  // how many the MTP layer has chained steps for

  // Of a separate draft model.
  std::string fingerprint;
  std::optional<TensorTable> tensors;

  // The disk tier keeps a draft model's entries. It leaves out the MTP layer's, so that a folder is
  // of use whether or not that layer runs.
  int64_t disk_slot_bytes = 0;
};

// What auto does with the MTP layer of a model that has one.
enum class OptionalMtp { kTake, kLeave };

bool names_a_model(const std::string& choice);

// For a command that downloads no weights: `choice`, with the path of a hub model's copy in place
// of its name. Throws an Error if the cache has none.
std::string without_download(const std::string& choice);

// `choice` is off, auto, mtp, ngram, or the name of a model, which is downloaded if need be.
// Declares any weights on the runner's back end, so it comes before loading.
Drafting prepare_drafting(const std::string& choice, SpeculationPolicy policy,
                          OptionalMtp optional_mtp, const Checkpoint& target, ModelRunner& runner);

}  // namespace tacit
