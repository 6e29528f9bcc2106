#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

// Bounds the memory of all requests together. Code whose memory a request decides takes a Charge
// before it allocates.
namespace tacit {

// Not an Error, so that no handler takes it for a fault of the input.
class OverBudget : public std::runtime_error {
 public:
  OverBudget(const std::string& message, bool alone)
      : std::runtime_error(message), even_alone(alone) {}

  bool even_alone;  // otherwise it may fit once other requests have ended
};

// A request must leave free a third as much as it holds. So one can take three quarters of the
// budget, and large ones are refused while there is still room for smaller ones.
class MemoryBudget {
 public:
  // One request's part. Its charges may be on any threads.
  class Account {
   public:
    explicit Account(std::shared_ptr<MemoryBudget> budget) : budget_(std::move(budget)) {}

   private:
    friend class Charge;

    std::shared_ptr<MemoryBudget> budget_;
    int64_t held_ = 0;  // under the budget's mutex
  };

  explicit MemoryBudget(int64_t bytes) : limit_(bytes) {}

 private:
  friend class Charge;

  const int64_t limit_;
  std::mutex mutex_;
  int64_t held_ = 0;
};

using MemoryAccount = std::shared_ptr<MemoryBudget::Account>;

// While it lives, charges that are made on this thread go to `account`.
class Billing {
 public:
  explicit Billing(MemoryAccount account);
  ~Billing();
  Billing(const Billing&) = delete;
  Billing& operator=(const Billing&) = delete;

 private:
  MemoryAccount outer_;
};

// Bytes that count against an account for as long as this lives. With no account, anything fits.
class Charge {
 public:
  Charge();  // to this thread's account
  explicit Charge(int64_t bytes) : Charge() { resize(bytes); }
  explicit Charge(MemoryAccount account) : account_(std::move(account)) {}
  ~Charge() { force(0); }
  Charge(Charge&& other) noexcept;
  Charge& operator=(Charge&& other) noexcept;

  // These two throw OverBudget, and change nothing, if they grow past what there is room for.
  void resize(int64_t bytes);
  void add(int64_t bytes) { resize(bytes_ + bytes); }

  // For memory that has been taken already.
  void force(int64_t bytes) noexcept;

  int64_t bytes() const { return bytes_; }
  const MemoryAccount& account() const { return account_; }

 private:
  void record(int64_t bytes) noexcept;  // under the budget's mutex

  MemoryAccount account_;
  int64_t bytes_ = 0;
};

}  // namespace tacit
