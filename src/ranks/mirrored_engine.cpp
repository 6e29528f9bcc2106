#include "ranks/mirrored_engine.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/model_executor.h"

namespace tacit::ranks {
namespace {

// Some bytes of a rank's part of a slot.
struct SlotPiece {
  size_t rank = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// The disk cache keeps the start of a slot. So a slot of a split cache has what it keeps of each
// rank's part, and only then the rest of each.
std::vector<SlotPiece> arrange_slot(std::span<const SlotPart> parts) {
  std::vector<SlotPiece> pieces(2 * parts.size());
  for (size_t rank = 0; rank < parts.size(); ++rank) {
    const auto [bytes, disk_bytes] = parts[rank];
    pieces[rank] = {rank, 0, disk_bytes};
    pieces[parts.size() + rank] = {rank, disk_bytes, bytes - disk_bytes};
  }
  return pieces;
}

// An exported state is the ranks' parts, one after another. Rank 0 has the first heads.
class MirroredStates final : public StateMemory {
 public:
  MirroredStates(Mirror mirror, StateMemory* own, std::vector<int64_t> part_bytes)
      : mirror_(mirror), own_(own), part_bytes_(std::move(part_bytes)) {}

  int64_t state_bytes() const override {
    return std::reduce(part_bytes_.begin(), part_bytes_.end());
  }

  void export_state(int32_t slot, std::span<std::byte> out) override {
    mirror_.tell_all(encode(Command::kExportState, slot));
    own_->export_state(slot, out.first(part_bytes_[0]));
    auto next = out.begin() + part_bytes_[0];
    for (const Message& part : mirror_.answers()) next = std::ranges::copy(part, next).out;
  }

  void import_state(int32_t slot, std::span<const std::byte> in) override {
    int64_t offset = part_bytes_[0];
    for (int rank = 1; rank < mirror_.ranks(); offset += part_bytes_[rank++]) {
      mirror_.tell(rank,
                   encode(Command::kImportState, slot, in.subspan(offset, part_bytes_[rank])));
    }
    own_->import_state(slot, in.first(part_bytes_[0]));
  }

  void accept_drafts(const Step& step) override {
    mirror_.together(encode(Command::kAcceptDrafts, step), [&] { own_->accept_drafts(step); });
  }

 private:
  Mirror mirror_;
  StateMemory* own_;
  std::vector<int64_t> part_bytes_;
};

class MirroredExecutor final : public Executor {
 public:
  MirroredExecutor(Mirror mirror, std::unique_ptr<Executor> own, int64_t vocabulary,
                   std::vector<SlotPart> slot_parts, std::vector<int64_t> state_bytes)
      : mirror_(mirror),
        own_(std::move(own)),
        vocabulary_(vocabulary),
        parts_(std::move(slot_parts)),
        pieces_(arrange_slot(parts_)),
        states_(mirror, own_->state_memory(), std::move(state_bytes)) {}

  bool overlaps() const override { return own_->overlaps(); }

  // The next step may name a drawn token, so every rank takes part in the draws.
  void start(const Step& step, std::span<const OutputTask> tasks) override {
    const auto [draws, read] = logit_use(tasks, vocabulary_, overlaps());
    mirror_.together(encode(Command::kStep, step, draws, read), [&] { own_->start(step, tasks); });
  }

  std::vector<ChainShape> chain_shapes() const override { return own_->chain_shapes(); }

  void start_chains(const Step& roots, const Chains& chains) override {
    mirror_.together(encode(Command::kChains, roots, chains.drafts, chains.sequences),
                     [&] { own_->start_chains(roots, chains); });
  }

  StepResult finish() override { return own_->finish(); }
  void discard() override { own_->discard(); }
  std::shared_ptr<const ExpertLoad> expert_load() override { return own_->expert_load(); }

  StateMemory* state_memory() override {
    return own_->state_memory() != nullptr ? &states_ : nullptr;
  }

  int64_t slot_bytes() const override {
    int64_t bytes = 0;
    for (const SlotPart& part : parts_) bytes += part.bytes;
    return parts_.empty() ? own_->slot_bytes() : bytes;
  }

  void copy_slots(int64_t from, int64_t to, int64_t count) override {
    mirror_.tell_all(encode(Command::kCopySlots, from, to, count));
    own_->copy_slots(from, to, count);
  }

  void export_slots(int64_t first, std::span<std::byte> out) override {
    if (parts_.empty()) return own_->export_slots(first, out);
    const int64_t count = std::ssize(out) / slot_bytes();
    mirror_.tell_all(encode(Command::kExportSlots, first, count));
    Message own(count * parts_[0].bytes);
    if (!own.empty()) own_->export_slots(first, own);
    std::vector<Message> parts = mirror_.answers();
    parts.insert(parts.begin(), std::move(own));

    auto next = out.begin();
    for (int64_t slot = 0; slot < count; ++slot) {
      for (const auto& [rank, offset, bytes] : pieces_) {
        next = std::copy_n(parts[rank].begin() + slot * parts_[rank].bytes + offset, bytes, next);
      }
    }
  }

  void import_slots(int64_t first, std::span<const std::byte> in) override {
    if (parts_.empty()) {
      mirror_.tell_all(encode(Command::kImportSlots, first, in));
      return own_->import_slots(first, in);
    }
    std::vector<Message> parts(parts_.size());
    for (auto next = in.begin(); next != in.end();) {
      for (const auto& [rank, offset, bytes] : pieces_) {
        parts[rank].insert(parts[rank].end(), next, next + bytes);
        next += bytes;
      }
    }
    for (int rank = 1; rank < mirror_.ranks(); ++rank) {
      mirror_.tell(rank, encode(Command::kImportSlots, first, parts[rank]));
    }
    if (!parts[0].empty()) own_->import_slots(first, parts[0]);
  }

 private:
  Mirror mirror_;
  std::unique_ptr<Executor> own_;
  int64_t vocabulary_;
  std::vector<SlotPart> parts_;
  std::vector<SlotPiece> pieces_;
  MirroredStates states_;
};

class MirroredDraftModel final : public DraftModel {
 public:
  MirroredDraftModel(Mirror mirror, std::unique_ptr<DraftModel> own)
      : mirror_(mirror), own_(std::move(own)) {}

  int32_t lag() const override { return own_->lag(); }

  void follow(const Step& step, std::span<const TokenId> next_tokens) override {
    mirror_.together(encode(Command::kFollow, step, next_tokens),
                     [&] { own_->follow(step, next_tokens); });
  }

  Rows guess(const Step& step, std::span<const int64_t> sources, bool chained) override {
    Rows logits;
    mirror_.together(encode(Command::kGuess, step, sources, chained),
                     [&] { logits = own_->guess(step, sources, chained); });
    return logits;
  }

 private:
  Mirror mirror_;
  std::unique_ptr<DraftModel> own_;
};

}  // namespace

std::unique_ptr<Executor> mirror_executor(Mirror mirror, std::unique_ptr<Executor> own,
                                          int64_t vocabulary, std::vector<SlotPart> slot_parts,
                                          std::vector<int64_t> state_bytes) {
  if (mirror.ranks() == 1) return own;
  return std::make_unique<MirroredExecutor>(mirror, std::move(own), vocabulary,
                                            std::move(slot_parts), std::move(state_bytes));
}

std::unique_ptr<DraftModel> mirror_draft_model(Mirror mirror, std::unique_ptr<DraftModel> own) {
  if (mirror.ranks() == 1) return own;
  return std::make_unique<MirroredDraftModel>(mirror, std::move(own));
}

}  // namespace tacit::ranks
