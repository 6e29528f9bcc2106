#pragma once

#include "base/function_ref.h"
#include "runtime/engine_options.h"

// A command on as many ranks as the user has asked for.
namespace tacit {

// Starts or joins the ranks, and completes `options` for this one. Rank 0 runs `command`. The
// others follow it and never return. With one rank, MPI is not touched. The process must have no
// other thread.
void run_on_ranks(EngineOptions& options, FunctionRef<void()> command);

template <class Options, void (*Command)(const Options&)>
void on_ranks(const Options& given) {
  Options options = given;
  run_on_ranks(options.engine, [&] { Command(options); });
}

// For a command that ends the process and so never returns.
void leave_ranks(const EngineOptions& options);

}  // namespace tacit
