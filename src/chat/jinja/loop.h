#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "chat/jinja/value.h"

namespace tacit::jinja {

// The `loop` variable, which also drives its loop.
class Loop final : public Object, public std::enable_shared_from_this<Loop> {
 public:
  struct Options {
    std::function<bool(const Value& item)> condition;  // empty to take every item
    std::function<Text(const Value& items)> recurse;   // empty unless the loop is recursive
    int64_t level = 0;
  };

  Loop(const Value& items, Options options);

  // Moves to the next item, if there is one.
  bool advance() { return has(++index_); }
  Value item() const { return at(index_); }

  std::string_view type_name() const override { return "a loop"; }
  int64_t depth() const override { return depth_; }
  Value attribute(const Value& name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  // The condition is tested no further ahead than it must be, since the body may change its result.
  bool has(int64_t index);
  Value at(int64_t index) const;
  int64_t length();
  Value cycle(const Arguments& arguments) const;
  Value changed(const Arguments& arguments);

  Sequence items_;
  Options options_;
  int64_t depth_;
  int64_t index_ = -1;
  int64_t tested_ = 0;
  List accepted_;
  std::optional<Text> last_seen_;  // by changed(); as text, so that it cannot refer to this loop
};

}  // namespace tacit::jinja
