#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <memory>
#include <thread>

#include "base/fatal.h"
#include "base/log.h"
#include "checkpoint/model_files.h"

namespace tacit {
namespace {

using std::chrono::seconds;

constexpr seconds kMaxConnectTime{20};
constexpr seconds kMaxRetryDelay{300};

bool is_success(int64_t status) {
  return status == 200 || status == 206;
}

// What libcurl's callbacks share.
struct Transfer {
  BodySink sink;
  HubResponse response;
  std::exception_ptr sink_error;  // must not unwind through libcurl
};

size_t on_header(char* data, size_t /*one*/, size_t size, void* context) {
  HubResponse& response = static_cast<Transfer*>(context)->response;
  std::string line(data, size);
  line.erase(line.find_last_not_of(" \t\r\n") + 1);
  if (line.starts_with("HTTP/")) {
    response = {.status =
                    std::strtol(line.c_str() + std::min(line.find(' '), line.size()), nullptr, 10)};
  } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
    std::string& value = response.headers[lower_case(line.substr(0, colon))];
    if (!value.empty()) value += ", ";
    value += line.substr(std::min(line.find_first_not_of(" \t", colon + 1), line.size()));
  }
  return size;
}

size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (!is_success(transfer.response.status)) return 0;
  try {
    transfer.sink(transfer.response, {data, size});
    return size;
  } catch (...) {
    transfer.sink_error = std::current_exception();
    return 0;
  }
}

bool is_transient(CURLcode code) {
  constexpr std::array kCodes = {CURLE_COULDNT_RESOLVE_PROXY,
                                 CURLE_COULDNT_RESOLVE_HOST,
                                 CURLE_COULDNT_CONNECT,
                                 CURLE_SSL_CONNECT_ERROR,
                                 CURLE_OPERATION_TIMEDOUT,
                                 CURLE_PARTIAL_FILE,
                                 CURLE_GOT_NOTHING,
                                 CURLE_SEND_ERROR,
                                 CURLE_RECV_ERROR,
                                 CURLE_HTTP2,
                                 CURLE_HTTP2_STREAM};
  return std::ranges::find(kCodes, code) != kCodes.end();
}

seconds requested_wait(const HubResponse& response) {
  std::string wait = response.header("retry-after");
  const std::string limit = response.header("ratelimit");
  if (const size_t field = limit.find("t="); wait.empty() && field != std::string::npos) {
    wait = limit.substr(field + 2);
  }
  return std::clamp(seconds(std::strtol(wait.c_str(), nullptr, 10)), seconds(0), kMaxRetryDelay);
}

std::string explain(const HubResponse& response) {
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo") {
    return "the repository is gated: accept its terms on the hub and set HF_TOKEN";
  }
  if (code == "RevisionNotFound") return "no such branch, tag or commit";
  if (code == "RepoNotFound" || response.status == 401) {
    return "no such repository, or it is private and needs a valid HF_TOKEN";
  }
  const std::string message = response.header("x-error-message");
  return message.empty() ? "the request failed" : message;
}

[[noreturn]] void throw_status(const std::string& url, const HubResponse& response) {
  const std::string message =
      fmt::format("{}: {} (HTTP {})", url, explain(response), response.status);
  constexpr std::array kTransient = {408, 429, 500, 502, 503, 504};
  if (std::ranges::find(kTransient, response.status) == kTransient.end()) throw Error(message);
  throw TransientError(message, requested_wait(response));
}

void configure(CURL* curl, const HubSettings& settings, const HubRequest& request) {
  const auto as_long = [](seconds time) { return static_cast<long>(time.count()); };
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "tacit");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
#else
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT,
                   as_long(std::min(request.timeout, kMaxConnectTime)));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, as_long(request.timeout));
  if (!settings.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, as_long(settings.request_deadline));
  if (request.range) {
    const std::string range = fmt::format("{}-{}", request.range->first, request.range->last);
    curl_easy_setopt(curl, CURLOPT_RANGE, range.c_str());
  }
  // libcurl withholds the token after a redirect to another host, port or scheme.
  if (!settings.token.empty() && request.url.starts_with(settings.endpoint + '/')) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
  }
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (std::isalnum(byte) != 0 || kept.find(character) != std::string_view::npos) {
      escaped += character;
    } else {
      escaped += fmt::format("%{:02X}", byte);
    }
  }
  return escaped;
}

}  // namespace

std::string HubResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

HubResponse http_get(const HubSettings& settings, const HubRequest& request, BodySink sink) {
  if (!request.url.starts_with("https://") && !request.url.starts_with("http://")) {
    fail("{}: not an http or https address", request.url);
  }
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  Transfer transfer{sink};
  std::array<char, CURL_ERROR_SIZE> cause{};
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  if (kStarted != CURLE_OK || !curl) fail("cannot start libcurl");
  configure(curl.get(), settings, request);
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, cause.data());
  curl_easy_setopt(curl.get(), CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl.get(), CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &transfer);

  const CURLcode code = curl_easy_perform(curl.get());
  if (transfer.sink_error) std::rethrow_exception(transfer.sink_error);
  if (code != CURLE_OK && code != CURLE_WRITE_ERROR) {  // on_body() declines an error's body
    const std::string message =
        fmt::format("{}: {}", request.url, cause[0] != 0 ? cause.data() : curl_easy_strerror(code));
    if (is_transient(code)) throw TransientError(message);
    throw Error(message);
  }
  if (!is_success(transfer.response.status)) throw_status(request.url, transfer.response);
  return transfer.response;
}

std::string escape_url_path(std::string_view path) {
  return percent_encode(path, "/-._~");
}

std::string escape_url_segment(std::string_view text) {
  return percent_encode(text, "-._~");
}

void Backoff::wait_after(const TransientError& error) {
  if (++failures_ >= settings_.attempts) throw TemporaryError(error.what());
  const auto delay = std::max<std::chrono::milliseconds>(
      settings_.first_retry_delay * (1 << (failures_ - 1)), error.wait());
  log::warning("{}; trying again in {:.1f} s", error.what(), delay.count() / 1000.0);
  std::this_thread::sleep_for(delay);
}

}  // namespace tacit
