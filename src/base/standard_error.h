#pragma once

#include <string_view>

// Standard error, without waiting on whoever reads it: a full pipe, a pager, a terminal after
// Ctrl-S. Up to 1 MiB waits in memory. Past that, writes are dropped whole, and a line says how
// many once the reader is back. Safe to use from several threads at once.
namespace tacit {

void write_standard_error(std::string_view text);

// Before an exit. Waits for what is in memory, but for a second at most.
void flush_standard_error();

}  // namespace tacit
