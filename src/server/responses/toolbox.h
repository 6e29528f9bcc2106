#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/conversation.h"
#include "server/field.h"

namespace tacit::responses {

// A model knows only functions with one name each. The Responses API also has tools that take free
// text, and tools within namespaces. This maps the one to the other.
class Toolbox {
 public:
  // A tool as the client knows it.
  struct Target {
    std::string name;
    std::string space;  // empty if it is in none
    bool takes_text = false;
  };

  // Leaves out the tools that OpenAI's servers would run, such as web_search.
  explicit Toolbox(const Field& tools);

  const std::vector<Tool>& functions() const { return functions_; }

  // The name by which the model knows the tool that `field` has the name and namespace of.
  std::string function_name(const Field& field) const;

  // A name that is no tool's is passed on, so that the client can tell the model.
  Target target(const std::string& function) const;

  // Free text travels as the one argument of a function.
  static std::string arguments_for(std::string_view text);
  static std::string text_in(std::string_view arguments);

 private:
  void add(const Field& tool, const Field& space, bool is_ambiguous);

  std::vector<Tool> functions_;
  std::map<std::string, Target> targets_;
  std::map<std::pair<std::string, std::string>, std::string> names_;  // by namespace and name
};

}  // namespace tacit::responses
