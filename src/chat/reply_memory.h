#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/cache_scope.h"
#include "chat/call_syntax.h"
#include "chat/conversation.h"
#include "chat/reply.h"
#include "tokenizer/tokenizer.h"

namespace tacit {

// Remembers the tokens of replies and of their prompts. A client sends a reply back parsed and
// printed afresh, and the template and the tokenizer then spell it in their own way, so the cache
// would miss from the first difference. This gives the model's own tokens back: within a tool loop,
// and for a handoff.
//
// A request gets only tokens of its own scope, and of those only what it spells out itself, unless
// it proves to be the same conversation. The proof is its latest call's id, if tacit drew that.
//
// Safe to use from several threads at once.
class ReplyMemory {
 public:
  // It keeps prompts and replies of `capacity` tokens in all. `tokenizer` must outlive this.
  ReplyMemory(const Tokenizer& tokenizer, std::vector<TokenId> stop_tokens, int64_t capacity);

  struct Recall {
    std::vector<TokenId> prompt;
    // For ReplyRequest::on_whole. It must not outlive the memory.
    std::function<void(const Reply&)> remember;
  };

  // `rendered` is the prompt for `conversation`. `syntax` completes a reply that was stopped at
  // the end of a call. Replies that called tools are put back if `splices`, which takes a template
  // that puts a stop token between a call and its result.
  Recall recall(const Conversation& conversation, const CacheScope& scope,
                std::vector<TokenId> rendered, const CallSyntax& syntax, bool splices);

  // The prompt and the reply, less its stop token, with which `conversation` ends. If it has the
  // proof, it may have come back without its reasoning or its tools.
  std::optional<std::vector<TokenId>> tokens_of(const Conversation& conversation,
                                                const CacheScope& scope);

 private:
  using Digest = std::array<uint8_t, 32>;

  // Of a conversation up to some message.
  struct Key {
    Key() = default;
    Key(const Conversation& conversation, const CacheScope& scope);  // before its first message
    void add(const Message& message);
    auto operator<=>(const Key&) const = default;
    Key words_alone() const;
    std::pair<Digest, Digest> proof() const { return {words, call_id}; }

    Digest words{};      // the scope, what was said and called, and the template's own variables
    Digest tools{};      // zero if there are none
    Digest reasoning{};  // and the settings for it
    Digest call_id{};    // of the latest call
  };

  // The prompt of a remembered reply.
  struct Context {
    std::vector<TokenId> tokens;  // as the model read them
    // Of the prompt as it was rendered, the part that a later rendering has to repeat. The rest
    // opens the reply, and templates spell that differently once the reply is history.
    size_t stable_size = 0;
    Digest stable_digest{};
  };

  struct Entry {
    // An entry with no tokens at all takes the memory of this many.
    static constexpr int64_t kLeastSize = 128;

    int64_t size() const {
      return std::max(std::ssize(context->tokens) + std::ssize(generated), kLeastSize);
    }

    Key conversation;  // up to and including the reply
    std::shared_ptr<const Context> context;
    std::vector<TokenId> generated;  // without the stop token
    bool splices = false;            // it ended with whole calls
    bool hides_text = false;         // it has a stop string, which the client was not sent
    bool has_proof = false;          // nobody can guess the id of its latest call
  };

  using Entries = std::list<std::shared_ptr<const Entry>>;

  std::shared_ptr<const Entry> find_spelled_out(const Key& conversation);
  std::shared_ptr<const Entry> find_proven(const Key& conversation);
  std::shared_ptr<const Entry> find_from(const Key& least);
  void insert(Entry entry, const std::optional<Key>& superseded);
  void erase(Entries::iterator place);
  size_t stable_size(std::span<const TokenId> rendered) const;
  void close_calls(const CallSyntax::Layout& layout, std::vector<TokenId>& generated) const;
  void splice(const Entry& entry, const Message& message, std::vector<TokenId>& rendered) const;

  const Tokenizer& tokenizer_;
  std::vector<TokenId> stop_tokens_;
  int64_t capacity_;

  std::mutex mutex_;
  Entries entries_;  // the next to be forgotten first
  std::map<Key, Entries::iterator> index_;
  std::map<std::pair<Digest, Digest>, Entries::iterator> proofs_;
  int64_t size_ = 0;
};

}  // namespace tacit
