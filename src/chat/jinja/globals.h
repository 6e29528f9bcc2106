#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "chat/jinja/value.h"

namespace tacit::jinja {

// The only mutable container, so the only value that can come to hold itself.
struct Namespace final : Object {
  Dict fields;

  std::string_view type_name() const override { return "a namespace"; }
  Value attribute(const Value& name) override;
};

// The functions that every template can call, for the length of one render.
class Globals {
 public:
  explicit Globals(std::chrono::system_clock::time_point now) : now_(now) {}
  ~Globals();
  Globals(const Globals&) = delete;
  Globals& operator=(const Globals&) = delete;

  void define_in(Dict& variables);

 private:
  Value make_namespace(const Arguments& arguments);

  std::chrono::system_clock::time_point now_;

  // Emptied at the end, which breaks any cycle, and frees a chain of any length without recursion.
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace tacit::jinja
