#pragma once

namespace tacit::log {

// While one lives, the log has only errors.
class Quiet {
 public:
  Quiet();
  ~Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
};

}  // namespace tacit::log
