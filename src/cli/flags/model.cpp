#include "cli/flags/model.h"

#include <memory>

#include "checkpoint/hub/name.h"
#include "checkpoint/hub/settings.h"
#include "cli/flags/engine.h"

namespace tacit {
namespace {

using ParseName = std::optional<HubName> (*)(std::string_view model, std::string_view endpoint);

// The revision becomes a part of `model`, and so goes wherever that does.
void add_revision(const Command& command, std::string& model, ParseName parse) {
  const auto revision = std::make_shared<std::string>();
  command.text("--revision", *revision, "The hub model's branch, tag or commit [default: main]");
  command.validate([&model, revision, parse] {
    if (revision->empty()) return;
    try {
      const std::optional<HubName> name =
          model.empty() ? std::nullopt : parse(model, hub_endpoint());
      if (!name) fail("MODEL must be a hub name or link");
      model = at_revision(*name, *revision).text();
    } catch (const Error& error) {
      throw WrongCall(fmt::format("--revision: {}", error.what()));
    }
  });
}

}  // namespace

Flag add_model(const Command& command, std::string& model) {
  const Flag flag = command.text(
      "MODEL", model,
      "A GGUF file, any one of its shards, a folder, or a hub name owner/repo[:quant] or link");
  add_revision(command, model, hub_name_unless_path);
  return flag;
}

void add_hub_model(const Command& command, std::string& model) {
  command.text("MODEL", model, "A hub name, owner/repo[:quant], or a link").required();
  add_revision(command, model, parse_hub_name);
}

}  // namespace tacit
