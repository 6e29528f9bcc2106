#include "runtime/drafting.h"

#include <algorithm>

#include "backend/backend.h"
#include "base/error.h"
#include "checkpoint/hub/hub.h"
#include "engine/speculation/chain_chooser.h"
#include "engine/speculation/ngram_drafter.h"

namespace tacit {
namespace {

// What looks like a model's name may be a misspelt word.
[[noreturn]] void reject_choice(const Error& cause) {
  fail("--speculative takes off, auto, mtp, ngram or a model: {}", cause.what());
}

Checkpoint open_draft_model(const std::string& name) {
  try {
    return Checkpoint::open(resolve_model(name));
  } catch (const Error& error) {
    reject_choice(error);
  }
}

// Special tokens may differ, as they do between a base model and its chat version.
void require_same_tokens(const Vocabulary& draft, const Vocabulary& target) {
  for (TokenId id = 0; id < std::max(draft.size(), target.size()); ++id) {
    const auto spelling = [id](const Vocabulary& vocabulary) {
      const bool normal = id < vocabulary.size() && vocabulary.types[id] == TokenType::kNormal;
      return normal ? std::string_view(vocabulary.tokens[id]) : std::string_view();
    };
    if (spelling(draft) != spelling(target)) {
      fail(
          "--speculative: a draft model needs the same vocabulary, but {} and {} differ at token "
          "{}",
          draft.source, target.source, id);
    }
  }
}

}  // namespace

bool names_a_model(const std::string& choice) {
  return choice != "off" && choice != "auto" && choice != "mtp" && choice != "ngram";
}

std::string without_download(const std::string& choice) {
  if (!names_a_model(choice)) return choice;
  try {
    return resolve_local_model(choice).string();
  } catch (const Error& error) {
    reject_choice(error);
  }
}

Drafting prepare_drafting(const std::string& choice, SpeculationPolicy policy,
                          OptionalMtp optional_mtp, const Checkpoint& target, ModelRunner& runner) {
  Drafting drafting{.always = choice != "auto", .disk_slot_bytes = runner.cache_bytes_per_slot()};
  if (choice == "off") return drafting;
  policy.always = drafting.always;
  const auto take_mtp_layer = [&] {
    const std::vector<int32_t> lengths = chain_lengths(policy);
    drafting.model = make_mtp_layer(target, runner, lengths);
    drafting.chain_lengths = runner.backend().state_bytes() == 0 ? std::ssize(lengths) : 0;
  };

  if (choice == "auto") {
    drafting.drafters.push_back(std::make_unique<NgramDrafter>());
    const bool has_mtp = optional_mtp == OptionalMtp::kTake && !why_no_mtp_layer(target);
    if (has_mtp) take_mtp_layer();
    drafting.description =
        fmt::format("n-gram lookup{}, where it pays", has_mtp ? " or the MTP layer" : "");
  } else if (choice == "ngram") {
    drafting.drafters.push_back(std::make_unique<NgramDrafter>());
    drafting.description = "n-gram lookup";
  } else if (choice == "mtp") {
    if (const std::optional<std::string> reason = why_no_mtp_layer(target)) {
      fail("--speculative mtp needs a multi-token-prediction layer: {}", *reason);
    }
    take_mtp_layer();
    drafting.description = "the MTP layer";
  } else {
    Checkpoint draft = open_draft_model(choice);
    require_same_tokens(draft.vocabulary(), target.vocabulary());
    drafting.model = make_small_model(draft, runner);
    drafting.fingerprint = draft.fingerprint();
    drafting.tensors = draft.stored_tensors();
    drafting.disk_slot_bytes = runner.cache_bytes_per_slot();
    drafting.description = "the draft model " + choice;
  }
  return drafting;
}

}  // namespace tacit
