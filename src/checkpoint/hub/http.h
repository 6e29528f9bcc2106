#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/function_ref.h"
#include "checkpoint/hub/settings.h"

namespace tacit {

// A failure that another attempt may not meet.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message, std::chrono::seconds wait = {})
      : Error(message), wait_(wait) {}

  // What the server asked for, if anything.
  std::chrono::seconds wait() const { return wait_; }

 private:
  std::chrono::seconds wait_;
};

struct ByteRange {
  int64_t first = 0;
  int64_t last = 0;  // included
};

struct HubRequest {
  std::string url;
  std::chrono::seconds timeout;    // of silence
  std::optional<ByteRange> range;  // the server may ignore it
};

// The last one, after any redirects.
struct HubResponse {
  int64_t status = 0;
  std::map<std::string, std::string> headers;  // names in lower case

  // Empty if it is missing.
  std::string header(const std::string& name) const;
};

using BodySink = FunctionRef<void(const HubResponse& response, std::string_view bytes)>;

// One GET, following redirects. The token goes only to the hub's own host. Only the body of a 200
// or 206 reaches `sink`, which may throw. Any other outcome is an Error or a TransientError.
HubResponse http_get(const HubSettings& settings, const HubRequest& request, BodySink sink);

// Percent-encodes all but the slashes.
std::string escape_url_path(std::string_view path);

// Percent-encodes the slashes too.
std::string escape_url_segment(std::string_view text);

// Waits between the attempts at one job.
class Backoff {
 public:
  explicit Backoff(const HubSettings& settings) : settings_(settings) {}

  // Throws `error` as a TemporaryError once the attempts are used up.
  void wait_after(const TransientError& error);

  void reset() { failures_ = 0; }

 private:
  const HubSettings& settings_;
  int failures_ = 0;
};

}  // namespace tacit
