#include "cli/flags/engine.h"

namespace tacit {

Flag add_model(const Command& command, std::string& model) {
  return command.text(
      "MODEL", model,
      "A GGUF file, any one of its shards, a folder, or a hub name owner/repo[:quant]");
}

}  // namespace tacit
