#pragma once

#include "base/error.h"

namespace tacit {

// A fault after which a back end can run nothing more in this process.
class DeviceLost : public Error {
 public:
  using Error::Error;
};

}  // namespace tacit
