#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/startup.h"
#include "cli/throughput.h"
#include "server/server.h"

// One function for each command. Results go to standard output, and a failure is an Error.
namespace tacit {

struct ServeOptions {
  EngineOptions engine;
  ServerOptions server;
  std::optional<std::string> served_model_name;
  std::optional<std::filesystem::path> chat_template;
};

// Ends the process, with status 0, on SIGINT or SIGTERM.
[[noreturn]] void run_serve(const ServeOptions& options);

struct TokenizeOptions {
  std::string model;
};

void run_tokenize(const TokenizeOptions& options);

struct BenchOptions {
  EngineOptions engine;
  Workload workload;
  bool json = false;
};

void run_bench(const BenchOptions& options);

}  // namespace tacit
