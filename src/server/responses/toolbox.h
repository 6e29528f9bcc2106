#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "chat/conversation.h"
#include "server/field.h"
#include "server/responses/builtin_tools.h"

namespace tacit::responses {

// A model knows only functions with one name each. The Responses API also has tools that take free
// text, tools within namespaces and tools of fixed types. This maps the one to the other.
class Toolbox {
 public:
  // A tool as the client knows it.
  struct Target {
    std::string name;
    std::string space;  // empty if it is in none
    bool takes_text = false;
    const BuiltinTool* builtin = nullptr;
  };

  // Adds a list of tools, and returns the names by which the model knows them. Leaves out those
  // that OpenAI's servers would run, such as web_search. No tool that is there is renamed. A list
  // that `is_late` comes in mid-conversation, so its tools are deferred.
  std::vector<std::string> add(const Field& tools, bool is_late);

  const std::vector<Tool>& functions() const { return functions_; }

  // Whether the client can load a deferred tool.
  bool can_search() const;

  // The name by which the model knows the tool that `field` has the name and namespace of, or else
  // the type.
  std::string function_name(const Field& field) const;
  std::string function_name(const BuiltinTool& builtin) const;

  // A name that is no tool's is passed on, so that the client can tell the model.
  Target target(const std::string& function) const;

 private:
  struct Declaration;

  static std::vector<Declaration> declarations_in(const Field& tools);
  std::string add_function(const Declaration& declared, bool is_ambiguous, bool is_late);

  std::vector<Tool> functions_;
  std::map<std::string, Target> targets_;
  std::map<std::pair<std::string, std::string>, std::string> names_;  // by namespace and name
};

}  // namespace tacit::responses
