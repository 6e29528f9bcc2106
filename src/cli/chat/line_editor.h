#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace tacit::terminal {

// Reads messages from the terminal with libedit. It needs a RawMode, and interrupts to be caught.
class LineEditor {
 public:
  LineEditor(std::FILE* screen, std::filesystem::path history_file);
  ~LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // Has several lines if they were pasted, or parted with Alt-Enter. Empty at the end of the input.
  // Ctrl-C starts the message again.
  std::optional<std::string> read();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace tacit::terminal
