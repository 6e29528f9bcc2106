// Stands in for base/log.cpp, where spdlog is not at hand.

#include <iostream>

#include "base/log.h"

namespace tacit::log {

void write(Level /*level*/, std::string_view message) {
  std::cerr << message << '\n';
}

}  // namespace tacit::log
