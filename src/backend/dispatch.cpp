#include "backend/dispatch.h"

#include "base/error.h"

namespace tacit {
namespace {

class OpChecker final : public Ops {
 public:
  OpChecker(const Backend& backend, bool long_context)
      : backend_(backend), long_context_(long_context) {}

  void begin_step(const Step& /*step*/) override {}
  bool context_may_exceed(int64_t /*positions*/) const override { return long_context_; }

  void enqueue(const Op& op) override {
    if (!backend_.implements(op)) refuse_op(backend_, op);
  }

  std::span<const std::byte> read(std::span<const std::byte> memory) override {
    check(memory.empty(), "a forward pass reads nothing back");
    return memory;
  }

 private:
  const Backend& backend_;
  bool long_context_;
};

}  // namespace

void refuse_op(const Backend& backend, const Op& op) {
  fail("this model needs the op '{}', which the back end ({}) does not have; try another --device",
       name_of(op), backend.description());
}

void require_ops(const Backend& backend, FunctionRef<void(Ops&)> pass) {
  for (const bool long_context : {false, true}) {
    OpChecker checker(backend, long_context);
    pass(checker);
  }
}

}  // namespace tacit
