#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "chat/conversation.h"
#include "chat/reply.h"
#include "tokenizer/tokenizer.h"

namespace tacit {

// Remembers the tokens of replies that called tools. A client sends such a reply back parsed and
// printed afresh, and the template and the tokenizer then spell it in their own way, so the cache
// would miss from the first difference. This puts the model's own tokens back in its place.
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

  // `rendered` is the prompt for `conversation`, from a template that puts a stop token between a
  // call and its result. `closing` completes a reply that was stopped at the end of a call.
  Recall recall(const Conversation& conversation, std::vector<TokenId> rendered,
                std::vector<TokenId> closing);

 private:
  using Digest = std::array<uint8_t, 32>;

  // The prompt of a remembered reply.
  struct Context {
    std::vector<TokenId> tokens;  // as the model read them
    // Of the prompt as it was rendered, the part that a later rendering has to repeat. The rest
    // opens the reply, and templates spell that differently once the reply is history.
    size_t stable_size = 0;
    Digest stable_digest{};
  };

  struct Entry {
    int64_t size() const { return std::ssize(context->tokens) + std::ssize(generated); }

    Digest conversation{};  // up to and including the reply
    std::shared_ptr<const Context> context;
    std::vector<TokenId> generated;  // without the stop token
  };

  using Entries = std::list<std::shared_ptr<const Entry>>;

  std::shared_ptr<const Entry> find(const Digest& conversation);
  void insert(Entry entry, const Digest& superseded);
  void erase(Entries::iterator place);
  size_t stable_size(std::span<const TokenId> rendered) const;
  void splice(const Entry& entry, const Message& message, std::vector<TokenId>& rendered) const;

  const Tokenizer& tokenizer_;
  std::vector<TokenId> stop_tokens_;
  int64_t capacity_;

  std::mutex mutex_;
  Entries entries_;  // the next to be forgotten first
  std::map<Digest, Entries::iterator> index_;
  int64_t size_ = 0;
};

}  // namespace tacit
