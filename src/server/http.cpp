#include "server/http.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <thread>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace tacit {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;

// Their sum bounds a field's size. It must stay below 64 KiB, at which Beast throws.
constexpr size_t kMaxHeaderBytes = 32 << 10;
constexpr size_t kReadBytes = 16 << 10;

class Connection;

// What the connections of one server share. Only the I/O thread touches `connections`.
struct Site {
  std::shared_ptr<asio::io_context> context;
  HttpOptions options;
  HttpHandler handler;
  std::unordered_set<std::shared_ptr<Connection>> connections;
};

// Reads requests and writes their answers, in turn. It goes on reading while it answers, since that
// is how it learns that the client has left.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, tcp::socket socket) : site_(site), socket_(std::move(socket)) {}

  void start() {
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    await_request();
    read();
  }

  void close() {
    if (state_ == State::kClosed) return;
    if (state_ == State::kAnswering) log_request("disconnected");
    state_ = State::kClosed;
    error_code ignored;
    std::ignore = socket_.close(ignored);
    deadline_.cancel();
    heartbeat_.cancel();
    call_.heartbeat = nullptr;
    if (const auto callback = std::exchange(call_.on_disconnect, nullptr)) callback();
    site_.connections.erase(shared_from_this());
  }

  bool is_answering(uint64_t call_number) const {
    return state_ == State::kAnswering && call_number == call_number_;
  }

  void send(HttpResponse response) {
    response.headers["Content-Length"] = std::to_string(response.body.size());
    write_head(response.status, std::move(response.headers));
    if (!call_.head_only) write(response.body);
    finish_answer();
  }

  void open_stream(std::function<void()> heartbeat) {
    HttpHeaders headers = {{"Content-Type", "text/event-stream; charset=utf-8"},
                           {"Cache-Control", "no-cache"},
                           {"X-Accel-Buffering", "no"}};
    if (call_.http_1_1) headers["Transfer-Encoding"] = "chunked";
    write_head(200, std::move(headers));
    call_.heartbeat = std::move(heartbeat);
    await_heartbeat();
  }

  void write_events(const std::string& events) {
    if (events.empty()) return;  // an empty chunk would end the stream
    write(call_.http_1_1 ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : events);
  }

  void close_stream() {
    if (call_.http_1_1) write("0\r\n\r\n");
    finish_answer();
  }

  void on_disconnect(std::function<void()> callback) {
    call_.on_disconnect = std::move(callback);
    if (input_ended_) close();
  }

  void set_log_note(std::string note) { call_.log_note = std::move(note); }

 private:
  enum class State {
    kReceiving,
    kAnswering,
    kFlushing,   // the answer is complete, but not all written
    kLingering,  // closing on unread input would reset the connection and lose the answer
    kClosed,
  };

  // The request being answered.
  struct Call {
    std::string method = "-";
    std::string path = "-";
    bool http_1_1 = false;
    bool head_only = false;
    bool keep_alive = false;
    int status = 0;
    Clock::time_point start = Clock::now();
    std::string log_note;
    std::function<void()> heartbeat;
    std::function<void()> on_disconnect;
  };

  void await_request() {
    state_ = State::kReceiving;
    head_bytes_ = 0;
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(site_.options.max_body_bytes);
    reset_deadline();
    parse();
  }

  void read() {
    socket_.async_read_some(asio::buffer(received_),
                            [self = shared_from_this()](error_code error, size_t size) {
                              if (self->state_ != State::kClosed) self->on_read(error, size);
                            });
  }

  void on_read(error_code error, size_t size) {
    if (error) {
      // A client that has only shut its sending side still gets an answer that needs no long work.
      input_ended_ = true;
      const bool owes_answer = state_ == State::kAnswering || state_ == State::kFlushing;
      if (error != asio::error::eof || !owes_answer || call_.on_disconnect) close();
      return;
    }
    if (state_ != State::kReceiving && input_.size() > kMaxHeaderBytes) call_.keep_alive = false;
    if (state_ == State::kReceiving || call_.keep_alive) {
      input_.commit(asio::buffer_copy(input_.prepare(size), asio::buffer(received_, size)));
    }
    if (state_ == State::kReceiving) parse();
    read();
  }

  void parse() {
    while (input_.size() > 0 && !parser_->is_done()) {
      const bool had_head = parser_->is_header_done();
      error_code error;
      const size_t used = parser_->put(input_.data(), error);
      input_.consume(used);
      // The parser's own limit starts afresh at each call.
      if (!had_head) head_bytes_ += used;
      if (head_bytes_ > kMaxHeaderBytes) error = http::error::header_limit;
      if (error == http::error::need_more && input_.size() <= kMaxHeaderBytes) break;
      if (error) return refuse(error);
      if (!parser_->is_header_done()) continue;
      reset_deadline();
      if (!had_head && boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
        write("HTTP/1.1 100 Continue\r\n\r\n");
      }
    }
    if (parser_->is_done()) {
      dispatch();
    } else if (input_ended_) {
      close();
    }
  }

  void begin_answer() {
    const auto& message = parser_->get();
    state_ = State::kAnswering;
    ++call_number_;
    call_ = {.http_1_1 = message.version() >= 11,
             .head_only = message.method() == http::verb::head};
    if (!message.target().empty()) {
      call_.method = std::string(message.method_string());
      call_.path = std::string(message.target().substr(0, message.target().find('?')));
    }
    call_.keep_alive = parser_->is_done() && call_.http_1_1 && parser_->keep_alive();
    reset_deadline();
  }

  void dispatch();

  void refuse(error_code error) {
    if (error == http::error::body_limit) {
      refuse(413, fmt::format("the body is over {} bytes", site_.options.max_body_bytes));
    } else if (error == http::error::header_limit || error == http::error::need_more) {
      refuse(431, fmt::format("the headers are over {} bytes", kMaxHeaderBytes));
    } else {
      refuse(400, "malformed HTTP request: " + error.message());
    }
  }

  void refuse(int status, const std::string& cause) {
    begin_answer();
    call_.keep_alive = false;
    send(site_.handler.refuse(status, cause));
  }

  void write_head(int status, HttpHeaders headers) {
    call_.status = status;
    if (!call_.keep_alive) headers["Connection"] = "close";
    const std::string reason(http::obsolete_reason(http::int_to_status(status)));
    std::string head = fmt::format("HTTP/1.1 {} {}\r\n", status, reason);
    for (const auto& [name, value] : headers) head += fmt::format("{}: {}\r\n", name, value);
    write(head + "\r\n");
  }

  // Whatever is written before the event loop's next turn leaves in one system call.
  void write(std::string_view bytes) {
    queued_ += bytes;
    if (std::exchange(writing_, true)) return;
    asio::post(socket_.get_executor(), [self = shared_from_this()] { self->on_written({}, 0); });
  }

  void on_written(error_code error, size_t size) {
    if (error || state_ == State::kClosed) return close();
    sent_ += size;
    if (sent_ == sending_.size()) {
      sending_ = std::exchange(queued_, {});
      sent_ = 0;
    }
    writing_ = !sending_.empty();
    reset_deadline();
    if (writing_) {
      socket_.async_write_some(asio::buffer(sending_) + sent_,
                               std::bind_front(&Connection::on_written, shared_from_this()));
    } else if (state_ == State::kFlushing) {
      after_answer();
    }
  }

  void finish_answer() {
    log_request(std::to_string(call_.status));
    state_ = State::kFlushing;
    call_.on_disconnect = nullptr;
    heartbeat_.cancel();
    call_.heartbeat = nullptr;
    if (!writing_) after_answer();
  }

  void after_answer() {
    if (call_.keep_alive) return await_request();
    if (input_ended_) return close();
    state_ = State::kLingering;
    error_code ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    reset_deadline();
  }

  void reset_deadline() {
    if (state_ == State::kAnswering && !writing_) {
      deadline_.expires_at(Clock::time_point::max());
      return;
    }
    deadline_.expires_after(site_.options.client_timeout);
    deadline_.async_wait([self = shared_from_this()](error_code error) {
      if (error || self->deadline_.expiry() > Clock::now()) return;
      if (self->state_ != State::kReceiving || !self->parser_->got_some()) return self->close();
      self->refuse(408, "the request did not arrive in time");
    });
  }

  void await_heartbeat() {
    heartbeat_.expires_after(site_.options.heartbeat_interval);
    heartbeat_.async_wait([self = shared_from_this(), number = call_number_](error_code error) {
      if (error || !self->is_answering(number)) return;
      self->call_.heartbeat();
      self->await_heartbeat();
    });
  }

  void log_request(std::string_view outcome) const {
    if (site_.options.unlogged_paths.contains(call_.path)) return;
    const std::chrono::duration<double> elapsed = Clock::now() - call_.start;
    log::info("{:.16} {:.100} {} in {:.3f} s{}{}", call_.method, call_.path, outcome,
              elapsed.count(), call_.log_note.empty() ? "" : ": ", call_.log_note);
  }

  Site& site_;
  tcp::socket socket_;
  asio::steady_timer deadline_{socket_.get_executor()};
  asio::steady_timer heartbeat_{socket_.get_executor()};
  State state_ = State::kReceiving;
  Call call_;
  uint64_t call_number_ = 0;

  std::array<char, kReadBytes> received_{};
  boost::beast::flat_buffer input_;  // received, but not yet parsed
  std::optional<http::request_parser<http::string_body>> parser_;
  size_t head_bytes_ = 0;
  bool input_ended_ = false;

  std::string queued_;
  std::string sending_;  // in the socket's hands, so it cannot grow
  size_t sent_ = 0;
  bool writing_ = false;
};

// Carries each call over to the I/O thread. It shares the context, and so can outlive the server.
class ConnectionResponder final : public Responder {
 public:
  ConnectionResponder(std::shared_ptr<asio::io_context> context,
                      std::weak_ptr<Connection> connection, uint64_t call_number)
      : context_(std::move(context)),
        connection_(std::move(connection)),
        call_number_(call_number) {}

  void send(HttpResponse response) override {
    post([response = std::move(response)](Connection& c) mutable { c.send(std::move(response)); });
  }
  void open_stream(std::function<void()> heartbeat) override {
    post([heartbeat = std::move(heartbeat)](Connection& c) { c.open_stream(heartbeat); });
  }
  void write(std::string events) override {
    post([events = std::move(events)](Connection& c) { c.write_events(events); });
  }
  void close_stream() override { post(&Connection::close_stream); }
  void on_disconnect(std::function<void()> callback) override {
    post([callback](Connection& c) { c.on_disconnect(callback); }, callback);
  }
  void set_log_note(std::string note) override {
    post([note = std::move(note)](Connection& c) { c.set_log_note(note); });
  }

 private:
  void post(std::function<void(Connection&)> action, std::function<void()> if_gone = nullptr) {
    asio::post(*context_, [weak = connection_, number = call_number_, action = std::move(action),
                           if_gone = std::move(if_gone)] {
      const std::shared_ptr<Connection> connection = weak.lock();
      if (connection && connection->is_answering(number)) return action(*connection);
      if (if_gone) if_gone();
    });
  }

  std::shared_ptr<asio::io_context> context_;
  std::weak_ptr<Connection> connection_;
  uint64_t call_number_;
};

void Connection::dispatch() {
  begin_answer();
  auto message = parser_->release();
  HttpRequest request{.method = call_.head_only ? "GET" : call_.method,
                      .path = call_.path,
                      .body = std::move(message.body())};
  for (const auto& field : message) {
    std::string name(field.name_string());
    std::ranges::transform(name, name.begin(), [](uint8_t c) { return std::tolower(c); });
    request.headers.emplace(std::move(name), std::string(field.value()));
  }
  site_.handler.handle(std::move(request), std::make_shared<ConnectionResponder>(
                                               site_.context, weak_from_this(), call_number_));
}

std::string authority(const std::string& host, uint16_t port) {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

tcp::acceptor listen(asio::io_context& context, const std::string& host, uint16_t port) {
  try {
    const auto found = tcp::resolver(context).resolve(
        host, std::to_string(port), tcp::resolver::passive | tcp::resolver::numeric_service);
    // Of the addresses of a name such as localhost, clients most surely try the IPv4 one.
    const auto ipv4 = std::find_if(found.begin(), found.end(), [](const auto& entry) {
      return entry.endpoint().address().is_v4();
    });
    return {context, *(ipv4 != found.end() ? ipv4 : found.begin()), /*reuse_addr=*/true};
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on {}: {}", authority(host, port), error.code().message());
  }
}

}  // namespace

class HttpServer::Implementation {
 public:
  Implementation(HttpOptions options, HttpHandler handler)
      : site_{std::make_shared<asio::io_context>(1), std::move(options), std::move(handler)},
        acceptor_(listen(*site_.context, site_.options.host, site_.options.port)),
        url_("http://" + authority(site_.options.host, acceptor_.local_endpoint().port())) {
    accept();
    thread_ = std::thread([this] { site_.context->run(); });
  }

  const std::string& url() const { return url_; }

  void stop() {
    if (!thread_.joinable()) return;
    asio::post(*site_.context, [this] {
      acceptor_.close();
      for (const auto& connection : std::exchange(site_.connections, {})) connection->close();
    });
    thread_.join();
  }

 private:
  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {
        // The usual cause is a lack of file descriptors, which an instant retry would spin on.
        log::warning("cannot accept a connection: {}", error.message());
        pause_.expires_after(std::chrono::milliseconds(500));
        return pause_.async_wait([this](error_code) { accept(); });
      }
      const auto connection = std::make_shared<Connection>(site_, std::move(socket));
      site_.connections.insert(connection);
      connection->start();
      accept();
    });
  }

  Site site_;
  tcp::acceptor acceptor_;
  asio::steady_timer pause_{*site_.context};
  std::string url_;
  std::thread thread_;
};

std::string_view HttpRequest::header(std::string_view lower_case_name) const {
  const auto found = headers.find(lower_case_name);
  return found == headers.end() ? std::string_view() : found->second;
}

HttpServer::HttpServer(HttpOptions options, HttpHandler handler)
    : implementation_(std::make_unique<Implementation>(std::move(options), std::move(handler))) {}

// NOLINTNEXTLINE(bugprone-exception-escape): a thread that cannot be stopped must end the process.
HttpServer::~HttpServer() {
  stop();
}

const std::string& HttpServer::url() const {
  return implementation_->url();
}

void HttpServer::stop() {
  implementation_->stop();
}

}  // namespace tacit
