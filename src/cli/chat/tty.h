#pragma once

#include <chrono>
#include <cstdio>

#include "base/error.h"
#include "base/fatal.h"

// The terminal's modes and signals, which belong to the whole process.
namespace tacit::terminal {

struct Interrupted : Error {
  Interrupted() : Error("interrupted") {}
};

// How often whoever waits for a reply looks for Ctrl-C.
constexpr std::chrono::milliseconds kInterruptLatency{20};

// From here on, Ctrl-C is noted and does not end the process.
void catch_interrupts();
void clear_interrupt();
void throw_if_interrupted();  // or if the process is ending

// While it lives, SIGTERM, SIGHUP, SIGQUIT and die() act as a lasting Ctrl-C, so that a reply in
// progress is saved. The destructor then ends the process as they would have. It needs interrupts
// to be caught.
class EndingDelay {
 public:
  EndingDelay();
  ~EndingDelay();
  EndingDelay(const EndingDelay&) = delete;
  EndingDelay& operator=(const EndingDelay&) = delete;

 private:
  FatalHandler on_fatal_;
};

bool is_ending();

// While it lives, keys are neither echoed nor changed, and the terminal marks what is pasted. The
// modes are put back when the process is suspended.
class RawMode {
 public:
  explicit RawMode(std::FILE* screen);
  ~RawMode();
  RawMode(const RawMode&) = delete;
  RawMode& operator=(const RawMode&) = delete;
};

enum class Wake { kInput, kInterrupt, kResize, kResume, kEnd };

// Blocks until standard input can be read, or something else needs the line editor.
Wake wait_for_input();

}  // namespace tacit::terminal
