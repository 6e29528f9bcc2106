// Reaches a running server with libcurl.

#include <curl/curl.h>

#include <array>
#include <utility>

#include "base/error.h"
#include "cli/chat/connection.h"
#include "cli/chat/tty.h"

namespace tacit::terminal {
namespace {

constexpr long kConnectSeconds = 15;

// Frees with `kFree`, whatever that returns.
template <auto kFree>
struct Deleter {
  template <class T>
  void operator()(T* handle) const {
    kFree(handle);
  }
};

size_t append_bytes(char* data, size_t /*one*/, size_t size, void* bytes) {
  static_cast<std::string*>(bytes)->append(data, size);
  return size;
}

// One request. Destroying it early closes its connection, which is what cancels it.
class Transfer {
 public:
  explicit Transfer(CURLM* pool) : pool_(pool), easy_(curl_easy_init()) {
    if (easy_ == nullptr) fail("libcurl cannot start a request");
  }
  ~Transfer() {
    curl_multi_remove_handle(pool_, easy_);
    curl_easy_cleanup(easy_);
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy_, option, value);
  }

  int run(const std::string& server, Connection::Sink sink) {
    set(CURLOPT_WRITEFUNCTION, append_bytes);
    set(CURLOPT_WRITEDATA, &bytes_);
    set(CURLOPT_ERRORBUFFER, cause_.data());
    curl_multi_add_handle(pool_, easy_);
    long status = 0;
    while (true) {
      int running = 0;
      curl_multi_perform(pool_, &running);
      curl_easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &status);
      if (!bytes_.empty()) sink(static_cast<int>(status), std::exchange(bytes_, {}));
      if (running == 0) break;
      throw_if_interrupted();
      curl_multi_poll(pool_, nullptr, 0, static_cast<int>(kInterruptLatency.count()), nullptr);
    }
    int queued = 0;
    const CURLMsg* message = curl_multi_info_read(pool_, &queued);
    const CURLcode result = message != nullptr ? message->data.result : CURLE_FAILED_INIT;
    if (result != CURLE_OK) {
      fail("{}: {}", server, cause_[0] != '\0' ? cause_.data() : curl_easy_strerror(result));
    }
    return static_cast<int>(status);
  }

 private:
  CURLM* pool_;
  CURL* easy_;
  std::string bytes_;
  std::array<char, CURL_ERROR_SIZE> cause_{};
};

// A proxy would take such a name for itself, and see the conversation on the way.
bool is_this_machine(const std::string& url) {
  const std::unique_ptr<CURLU, Deleter<curl_url_cleanup>> parts(curl_url());
  char* host = nullptr;
  curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0);
  if (curl_url_get(parts.get(), CURLUPART_HOST, &host, 0) != CURLUE_OK) return false;
  const std::string name = host;
  curl_free(host);
  return name == "localhost" || name == "[::1]" || name.starts_with("127.");
}

class OverHttp final : public Connection {
 public:
  OverHttp(std::string url, const std::string& api_key) : url_(std::move(url)) {
    add_header("Content-Type: application/json");
    add_header("Expect:");
    if (!api_key.empty()) add_header("Authorization: Bearer " + api_key);
  }

  int request(std::string_view path, const std::string& body, Sink sink) override {
    Transfer transfer(pool_.get());
    transfer.set(CURLOPT_URL, (url_ + std::string(path)).c_str());
    transfer.set(CURLOPT_HTTPHEADER, headers_.get());
    transfer.set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    transfer.set(CURLOPT_TCP_KEEPALIVE, 1L);
    transfer.set(CURLOPT_NOSIGNAL, 1L);
    if (is_this_machine(url_)) transfer.set(CURLOPT_PROXY, "");
    if (!body.empty()) {
      transfer.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
      transfer.set(CURLOPT_POSTFIELDS, body.data());
    }
    return transfer.run(url_, sink);
  }

 private:
  void add_header(const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }

  std::string url_;
  std::unique_ptr<curl_slist, Deleter<curl_slist_free_all>> headers_;
  std::unique_ptr<CURLM, Deleter<curl_multi_cleanup>> pool_{curl_multi_init()};
};

}  // namespace

std::unique_ptr<Connection> connect_over_http(std::string url, const std::string& api_key) {
  if (url.find("://") == std::string::npos) url.insert(0, "http://");
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    fail("--url must start with http:// or https://");
  }
  while (url.ends_with('/')) url.pop_back();
  if (url.ends_with("/v1")) url.resize(url.rfind('/'));
  curl_global_init(CURL_GLOBAL_DEFAULT);
  return std::make_unique<OverHttp>(std::move(url), api_key);
}

}  // namespace tacit::terminal
