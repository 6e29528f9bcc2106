#include "runtime/planner.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/progress.h"
#include "engine/state/snapshot_plan.h"

namespace tacit {
namespace {

// What a coding agent's session grows to. A GPU holds no expert until it has room for this.
constexpr int64_t kAgentTokens = 131072;

// On a CPU, the chunk that running sequences wait for.
constexpr int64_t kLeastStepRows = 512;

// Fewer recurrent states serve too few conversations.
constexpr int64_t kUsefulStates = 32;

// Resident weights cannot be paged out, so the rest of the process and the kernel are left some
// RAM.
int64_t ram_margin(const FreeMemory& memory) {
  return std::max<int64_t>(memory.ram_bytes / 50, 256 << 20);
}

// What the device must hold whatever the plan.
int64_t fixed_weight_bytes(const Manifest& manifest, const FreeMemory& memory) {
  return memory.card_bytes ? manifest.weight_bytes - manifest.expert_card_bytes() : 0;
}

// What the KV cache and the other weights share on the device.
int64_t shared_bytes(const Manifest& manifest, const FreeMemory& memory) {
  return memory.device_bytes() - manifest.working_bytes - fixed_weight_bytes(manifest, memory);
}

// The KV cache of the longest request, in whole pages.
int64_t context_bytes(const Manifest& manifest, const CapacityOptions& options) {
  return round_up(options.max_model_len.value_or(manifest.context_length), kPageSlots) *
         manifest.slot_bytes;
}

// What weights give way to beside the KV cache.
int64_t useful_state_bytes(const Manifest& manifest, const CapacityOptions& options) {
  return options.recurrent_states.value_or(kUsefulStates) * manifest.state_bytes;
}

// Three quarters of what the weights leave. Where that is little, weights make room for one context
// and for a useful pool, in up to a sixteenth of the memory.
int64_t affordable_in_ram(const Manifest& manifest, const CapacityOptions& options,
                          const FreeMemory& memory) {
  const int64_t shared = shared_bytes(manifest, memory);
  const int64_t wanted =
      std::max(context_bytes(manifest, options), kUsefulTokens * manifest.slot_bytes) +
      useful_state_bytes(manifest, options);
  return std::max((shared - ram_margin(memory) - manifest.weight_bytes) / 4 * 3,
                  std::min(shared / 16, wanted));
}

// Nothing else wants a GPU's memory, so the KV cache may have nearly all that the weights leave. If
// that is too little to be of use, experts make room for one context: for an agent's in all that
// they share, and for a longer one in half of it. A cache that can go on in RAM gets the context
// that the CPU alone would have, short of the million that would leave every card to it alone.
int64_t affordable_on_card(const Manifest& manifest, const CapacityOptions& options,
                           const FreeMemory& memory) {
  const int64_t shared = shared_bytes(manifest, memory);
  const int64_t left = (shared - manifest.expert_card_bytes()) / 20 * 19;
  const int64_t context = context_bytes(manifest, options);
  const int64_t states = useful_state_bytes(manifest, options);
  if (left >= std::min(context, kUsefulTokens * manifest.slot_bytes) + states ||
      (manifest.expert_layers.empty() && manifest.offloadable_kv.empty())) {
    return left;
  }
  int64_t most =
      std::max(shared / 2, std::min(shared, kAgentTokens * manifest.slot_bytes + states));
  if (!manifest.offloadable_kv.empty()) {
    most = std::max(most, std::min(affordable_in_ram(manifest, options, {memory.ram_bytes}),
                                   2 * kAgentTokens * manifest.slot_bytes + states));
  }
  return std::max(left, std::min(most, context + states));
}

// Cached prefixes fill any pool in the end, so a small model must not get a large one. It always
// gets one whole context.
int64_t proportionate_bytes(const Manifest& manifest, const CapacityOptions& options) {
  constexpr int64_t kLeastBytes = 32 << 20;
  constexpr int64_t kLeastContexts = 16;
  const int64_t context = context_bytes(manifest, options);
  const int64_t bytes = std::max(4 * manifest.weight_bytes * manifest.ranks, kLeastBytes);
  const int64_t contexts = std::max(options.max_num_seqs, kLeastContexts);
  return bytes / contexts >= context ? contexts * context : std::max(bytes, context);
}

// Up to half of the pools' bytes. One whole context comes before more than a useful number, and
// there is no use for more than the running sequences and the closest snapshots could fill.
int64_t plan_states(const Manifest& manifest, const CapacityOptions& options,
                    const FreeMemory& memory, int64_t affordable) {
  if (manifest.state_bytes == 0) return 0;
  if (options.recurrent_states) return *options.recurrent_states;
  const int64_t kv_bytes = options.kv_cache_tokens ? *options.kv_cache_tokens * manifest.slot_bytes
                                                   : context_bytes(manifest, options);
  const bool is_given = options.kv_cache_tokens || options.max_model_len;
  const int64_t shared = shared_bytes(manifest, memory);
  const bool kv_gives_way =
      memory.card_bytes && !manifest.offloadable_kv.empty() && kv_bytes > shared / 2;
  const int64_t room = kv_gives_way ? shared / 2 : shared - (is_given ? kv_bytes : 0);
  const int64_t useful = useful_state_bytes(manifest, options);
  const int64_t proportionate = proportionate_bytes(manifest, options);
  const int64_t bytes = std::min({affordable / 2, room, std::max(affordable - kv_bytes, useful),
                                  std::max(proportionate, useful)});
  const int64_t tokens = options.kv_cache_tokens.value_or(proportionate / manifest.slot_bytes);
  const int64_t most =
      kStatesPerSeat * options.max_num_seqs + kUsefulStates + tokens / kRecentSnapshotTokens;
  return std::clamp(bytes / manifest.state_bytes, kLeastStates, most);
}

struct Pool {
  int64_t tokens = 0;

  // What the weights must leave. It is not rounded down to pages, or a little more memory could buy
  // a page at the cost of an expert.
  int64_t allowance_bytes = 0;
};

// Of the KV cache.
Pool plan_pool(const Manifest& manifest, const CapacityOptions& options, int64_t affordable) {
  if (options.kv_cache_tokens) return {.tokens = *options.kv_cache_tokens};
  const int64_t bytes = std::min(affordable, proportionate_bytes(manifest, options));
  const int64_t tokens = std::min(bytes / manifest.slot_bytes, kMaxCacheTokens);
  return {std::max(tokens / kPageSlots * kPageSlots, options.max_model_len.value_or(kPageSlots)),
          bytes};
}

// What the KV cache and the states may take on the device.
int64_t pool_room(const Manifest& manifest, const FreeMemory& memory, const Plan& plan) {
  return shared_bytes(manifest, memory) - plan.staging_bytes +
         (plan.residency.pins_tables ? manifest.table_card_bytes() : 0);
}

// Moves to RAM what costs the bus least, until the pools fit the card or RAM is full.
void pin_in_ram(const Manifest& manifest, const FreeMemory& memory, Plan& plan) {
  const auto fits = [&] {
    return plan.cache_bytes - plan.pinned_cache_bytes + plan.state_bytes <=
           pool_room(manifest, memory, plan);
  };
  const int64_t ram_room = memory.ram_bytes - manifest.host_buffer_bytes - ram_margin(memory) -
                           manifest.table_card_bytes();
  if (manifest.offloadable_kv.empty() || fits() || ram_room < 0) return;
  plan.residency.pins_tables = true;
  for (const OffloadableKv& tensor : manifest.offloadable_kv) {
    const int64_t bytes = plan.cache_tokens() * tensor.slot_bytes;
    if (fits() || plan.pinned_cache_bytes + bytes > ram_room) return;
    plan.residency.pinned_kv_tensors.push_back(tensor.number);
    plan.pinned_cache_bytes += bytes;
    plan.staging_bytes = std::max(plan.staging_bytes, bytes);
  }
}

void require_memory(const Manifest& manifest, const CapacityOptions& options,
                    const FreeMemory& memory, int64_t tokens, const Plan& plan) {
  const int64_t cache_bytes = plan.cache_bytes - plan.pinned_cache_bytes;
  const int64_t room = pool_room(manifest, memory, plan);
  if (cache_bytes + plan.state_bytes <= room) return;
  if (cache_bytes <= room) {
    fail("not enough {}memory: {} recurrent states take {}, and {} are left for them: lower {}",
         memory.card_bytes ? "GPU " : "", plan.limits.scheduler.states,
         format_bytes(plan.state_bytes), format_bytes(room - cache_bytes),
         plan.limits.scheduler.states > kLeastStates
             ? "--recurrent-states"
             : "--kv-cache-tokens, --max-model-len or --max-num-batched-tokens");
  }
  if (memory.card_bytes) {
    fail(
        "not enough GPU memory: {} are free. The weights that must be on the GPU take {}, a cache "
        "of {} tokens {}, and working memory {}: lower --kv-cache-tokens, --max-model-len or "
        "--max-num-batched-tokens, or use --device cpu",
        format_bytes(*memory.card_bytes), format_bytes(fixed_weight_bytes(manifest, memory)),
        tokens, format_bytes(cache_bytes + plan.staging_bytes),
        format_bytes(manifest.working_bytes));
  }
  const char* cache_flag = options.kv_cache_tokens ? "--kv-cache-tokens" : "--max-model-len";
  fail(
      "not enough memory: the plan needs {} bytes, and {} are free. A cache of {} tokens takes {}, "
      "and working memory {}: lower {}",
      cache_bytes + manifest.working_bytes, memory.ram_bytes, tokens, format_bytes(cache_bytes),
      format_bytes(manifest.working_bytes),
      cache_bytes > manifest.working_bytes ? cache_flag : "--max-num-batched-tokens");
}

// Grants requests in order, until the first that does not fit. So a larger budget grants all that a
// smaller one does.
class Budget {
 public:
  explicit Budget(int64_t bytes) : left_(bytes) {}

  // Returns how many of `count` things fit.
  int64_t take(int64_t count, int64_t bytes_each) {
    const int64_t taken = std::clamp<int64_t>(left_ / bytes_each, 0, count);
    left_ = taken == count ? left_ - taken * bytes_each : 0;
    return taken;
  }

 private:
  int64_t left_;
};

// A card that holds most of the experts takes whole layers, which never wait for the host. One that
// holds fewer caches some of every layer, if RAM has room for all.
bool card_should_cache(const Manifest& manifest, int64_t card_room, int64_t ram_room) {
  int64_t ram_bytes = 0;
  for (const MatrixSize& layer : manifest.expert_layers) ram_bytes += layer.count * layer.ram_bytes;
  return manifest.card_may_cache && card_room < manifest.expert_card_bytes() / 4 * 3 &&
         ram_bytes <= ram_room;
}

void fill_card(const Manifest& manifest, int64_t expert_bytes, int64_t most_layers, Plan& plan) {
  for (size_t index = 0; index < manifest.others.size(); ++index) {
    plan.residency.others[index].on_card = manifest.others[index].count;
  }
  const bool caches = plan.residency.card_caches_experts;
  Budget budget(expert_bytes);
  for (int64_t before = -1; std::exchange(before, plan.card.experts) < plan.card.experts;) {
    for (size_t index = 0; index < manifest.expert_layers.size(); ++index) {
      const MatrixSize& layer = manifest.expert_layers[index];
      int64_t& on_card = plan.residency.experts[index].on_card;
      const int64_t left = layer.count - on_card;
      const int64_t count =
          budget.take(caches ? std::min<int64_t>(left, 1) : left, layer.card_bytes);
      if (manifest.whole_layers && (count < layer.count || plan.card_layers == most_layers)) return;
      on_card += count;
      plan.card.bytes += count * layer.card_bytes;
      plan.card.experts += count;
      if (count > 0 && count == left) ++plan.card_layers;
    }
  }
  for (size_t index = 0; caches && index < manifest.expert_layers.size(); ++index) {
    const MatrixSize& layer = manifest.expert_layers[index];
    const int64_t on_card = plan.residency.experts[index].on_card;
    if (on_card < layer.count) plan.mirrored_bytes += on_card * layer.ram_bytes;
  }
}

// Matrices that are not on the card.
struct Claim {
  int64_t count() const { return size->count - residence->on_card; }
  int64_t bytes() const { return count() * size->ram_bytes; }
  bool is_dense() const { return !is_experts() && !is_table(); }
  bool is_experts() const { return size->use == MatrixUse::kExperts; }
  bool is_table() const { return size->use == MatrixUse::kLookup; }

  const MatrixSize* size;
  Residence* residence;
};

std::vector<Claim> claims_on_ram(const Manifest& manifest, Residency& residency) {
  std::vector<Claim> claims;
  claims.reserve(manifest.expert_layers.size() + manifest.others.size());
  for (size_t index = 0; index < manifest.expert_layers.size(); ++index) {
    claims.push_back({&manifest.expert_layers[index], &residency.experts[index]});
  }
  for (size_t index = 0; index < manifest.others.size(); ++index) {
    claims.push_back({&manifest.others[index], &residency.others[index]});
  }
  return claims;
}

// By how much of each a step reads: all of a dense matrix, some experts, and a few rows of a table.
// Each layer's experts are a cache of their own, so the layers take turns.
void fill_ram(const Manifest& manifest, int64_t room_bytes, Plan& plan) {
  const std::vector<Claim> claims = claims_on_ram(manifest, plan.residency);
  int64_t wanted_bytes = 0;
  int64_t most_experts = 0;
  for (const Claim& claim : claims) {
    claim.residence->in_ram = {claim.residence->on_card, claim.residence->on_card};
    if (!claim.is_table()) wanted_bytes += claim.bytes();
    if (claim.is_experts()) most_experts = std::max(most_experts, claim.count());
  }
  plan.streams_weights = wanted_bytes > std::max<int64_t>(room_bytes, 0);

  Budget budget(room_bytes - (plan.streams_weights ? manifest.read_buffer_bytes : 0));
  const auto grant = [&](bool (Claim::*is_wanted)() const, int64_t most) {
    for (const Claim& claim : claims) {
      if (!(claim.*is_wanted)()) continue;
      Range& in_ram = claim.residence->in_ram;
      in_ram.end +=
          budget.take(std::min(most, claim.count() - in_ram.size()), claim.size->ram_bytes);
    }
  };
  grant(&Claim::is_dense, INT64_MAX);
  for (int64_t turn = 0; turn < most_experts; ++turn) grant(&Claim::is_experts, 1);
  grant(&Claim::is_table, INT64_MAX);

  for (const Claim& claim : claims) {
    const auto add = [&](Tier& tier, int64_t count) {
      tier.bytes += count * claim.size->ram_bytes;
      if (claim.is_experts()) tier.experts += count;
    };
    const int64_t absent = claim.count() - claim.residence->in_ram.size();
    add(plan.ram, claim.count() - absent);
    add(plan.files, absent);
    if (claim.is_dense()) plan.dense_file_bytes += absent * claim.size->ram_bytes;
  }
}

// A chunk reads every expert. In RAM it grows until each has enough tokens to be worth unpacking,
// within a quarter of the spare memory. From a disk it grows further, while the experts that its
// working memory displaces add at most an eighth to those that are missing.
int64_t plan_cpu_step_rows(const Manifest& manifest, const CapacityOptions& options,
                           const FreeMemory& memory) {
  constexpr int64_t kTokensForEachExpert = 64;
  const int64_t given_pools =
      options.kv_cache_tokens.value_or(options.max_model_len.value_or(0)) * manifest.slot_bytes +
      options.recurrent_states.value_or(0) * manifest.state_bytes;
  const int64_t spare =
      shared_bytes(manifest, memory) - given_pools - ram_margin(memory) - manifest.weight_bytes;
  const int64_t wanted =
      spare < 0 ? 8192 : std::min<int64_t>(kTokensForEachExpert * manifest.sparsity, 4096);
  const int64_t room =
      spare < 0 ? std::clamp<int64_t>((memory.ram_bytes - given_pools) / 4, 0, -spare / 8)
                : spare / 4;
  const int64_t affordable =
      kLeastStepRows * (1 + room / std::max<int64_t>(manifest.working_bytes, 1));
  const auto rows = static_cast<uint64_t>(std::min(wanted, affordable));
  return std::max(kLeastStepRows, static_cast<int64_t>(std::bit_floor(rows)));
}

}  // namespace

StepLimits plan_step_limits(const CapacityOptions& options) {
  // A row of logits can be 600 kB, so a step has few more than it has sequences. With fewer than
  // this, scoring a prompt would be slow.
  constexpr int64_t kLeastOutputRows = 64;
  const int64_t rows = options.max_num_batched_tokens.value_or(kLeastStepRows);
  return {.rows = rows,
          .output_rows = std::min(rows, std::max(options.max_num_seqs, kLeastOutputRows))};
}

// A GPU needs large steps to be busy. Where experts are streamed through it, each step pays for all
// of them, so steps are as large as a few gigabytes of working memory allow.
int64_t plan_step_rows(const Manifest& manifest, const CapacityOptions& options,
                       const FreeMemory& memory) {
  if (!memory.card_bytes) return plan_cpu_step_rows(manifest, options, memory);
  if (manifest.weight_bytes < memory.device_bytes()) return 2048;
  return memory.device_bytes() < 40'000'000'000 ? 4096 : 8192;
}

Plan make_plan(const Manifest& manifest, const CapacityOptions& options, const FreeMemory& memory,
               const CommonLimits& common) {
  if (options.max_model_len > manifest.context_length) {
    fail("--max-model-len {} is more than the model's context of {} tokens", *options.max_model_len,
         manifest.context_length);
  }
  const int64_t affordable = memory.card_bytes ? affordable_on_card(manifest, options, memory)
                                               : affordable_in_ram(manifest, options, memory);
  const int64_t states =
      std::min(plan_states(manifest, options, memory, affordable), common.states);
  const int64_t state_bytes = states * manifest.state_bytes;
  Pool pool = plan_pool(manifest, options, std::max<int64_t>(affordable - state_bytes, 0));
  if (pages_for(pool.tokens) > common.pages) pool = {.tokens = common.pages * kPageSlots};
  if (options.max_model_len > pool.tokens) {
    fail("--max-model-len {} does not fit --kv-cache-tokens {}", *options.max_model_len,
         pool.tokens);
  }

  Plan plan;
  plan.limits = {
      .scheduler = {.pages = pages_for(pool.tokens),
                    .sequences = std::min({options.max_num_seqs, manifest.step.rows,
                                           states > 0 ? states / kStatesPerSeat : INT64_MAX}),
                    .rows = manifest.step.rows,
                    .output_rows = manifest.step.output_rows,
                    .states = states},
      .max_model_len =
          options.max_model_len.value_or(std::min(manifest.context_length, pool.tokens)),
      .vocabulary = manifest.vocabulary};
  plan.cache_bytes = plan.cache_tokens() * manifest.slot_bytes;
  plan.state_bytes = state_bytes;
  plan.residency = {.experts = std::vector(manifest.expert_layers.size(), kInFile),
                    .others = std::vector(manifest.others.size(), kInFile)};
  if (memory.card_bytes) pin_in_ram(manifest, memory, plan);
  require_memory(manifest, options, memory, pool.tokens, plan);

  const int64_t device_room = shared_bytes(manifest, memory) -
                              std::max(pool.allowance_bytes, plan.cache_bytes) - state_bytes;
  int64_t ram_room = device_room;
  if (memory.card_bytes) {
    plan.ram.bytes = plan.residency.pins_tables ? manifest.table_card_bytes() : 0;
    plan.card.bytes = fixed_weight_bytes(manifest, memory) - plan.ram.bytes;
    ram_room =
        memory.ram_bytes - manifest.host_buffer_bytes - plan.ram.bytes - plan.pinned_cache_bytes;
    plan.residency.card_caches_experts =
        card_should_cache(manifest, device_room, ram_room - ram_margin(memory));
    fill_card(manifest, device_room, common.card_layers, plan);
    ram_room -= plan.mirrored_bytes;
  }
  fill_ram(manifest, ram_room - ram_margin(memory), plan);
  if (plan.files.experts > 0 && ram_room < manifest.read_buffer_bytes && !memory.card_bytes) {
    fail("not enough memory: reading experts from their files takes {} more: lower {}",
         format_bytes(manifest.read_buffer_bytes - ram_room),
         options.kv_cache_tokens ? "--kv-cache-tokens" : "--max-model-len");
  }
  // From a disk, a small chunk would take nearly as long as a large one.
  if (!memory.card_bytes && !options.max_num_batched_tokens && !plan.streams_weights) {
    plan.limits.scheduler.chunk_beside_streams = kLeastStepRows;
  }
  return plan;
}

// They may move nothing off the card, and take up to a third of the KV cache. If the pool is larger
// than a request, they may not shorten that, and otherwise not below an agent's context.
bool split_is_affordable(const Plan& split, const Plan& plain) {
  const int64_t context = plain.limits.max_model_len;
  const int64_t kept = context < plain.cache_tokens() ? context : std::min(context, kAgentTokens);
  return split.ram.bytes + split.files.bytes + split.pinned_cache_bytes == 0 &&
         3 * split.cache_tokens() >= 2 * plain.cache_tokens() && split.limits.max_model_len >= kept;
}

std::string describe_residency(const Plan& plan) {
  std::string text;
  const auto add = [&](const Tier& tier, std::string_view where) {
    if (tier.bytes == 0) return;
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", format_bytes(tier.bytes), where);
    if (tier.experts > 0) {
      text += fmt::format(" ({} expert{})", tier.experts, tier.experts == 1 ? "" : "s");
    }
  };
  add(plan.card, "on the GPU");
  add(plan.ram, "in RAM");
  add(plan.files, "left in the files");
  return text;
}

}  // namespace tacit
