#pragma once

#include <string>
#include <vector>

namespace tacit::doctor {

enum class Verdict {
  kOk,
  kWarning,  // a server would run, but worse than it could
  kProblem,  // a server would not start
};

struct Finding {
  Verdict verdict = Verdict::kOk;
  std::string topic;   // such as "huge pages"
  std::string text;    // what was found
  std::string advice;  // what to do, unless all is well
};

using Findings = std::vector<Finding>;

}  // namespace tacit::doctor
