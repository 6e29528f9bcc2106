#include "chat/json.h"
#include "cli/commands.h"
#include "cli/flags/commands.h"
#include "cli/flags/engine.h"

namespace tacit {

void add_serve(const Command& program) {
  const Command command =
      program.subcommand("serve", "Serve a model through OpenAI's and Anthropic's HTTP APIs");
  ServeOptions& options = command.runs(run_serve);
  add_model(command, options.engine.model).required();
  command.text("--host", options.server.host, "Address to listen on");
  command.integer("--port", options.server.port, {0, UINT16_MAX},
                  "Port to listen on; 0 takes a free one");
  command.text("--api-key", options.server.api_key, "Key that requests must carry");
  command.text("--served-model-name", options.served_model_name,
               "The model's name in the API [default: MODEL]");
  command
      .text("--chat-template", options.chat_template,
            "Jinja template to use in place of the model's own")
      .type_name("FILE");
  command
      .text("--default-chat-template-kwargs", options.default_template_variables,
            "Variables for the template, which a request can overrule")
      .type_name("JSON")
      .check([](const std::string& text) {
        return is_json_object(text) ? "" : "must be a JSON object";
      });
  add_engine_options(command, options.engine);
  add_serving_options(command, options.engine);
}

}  // namespace tacit
