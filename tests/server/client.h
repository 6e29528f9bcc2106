#pragma once

#include <string>
#include <string_view>

namespace tacit::test {

struct Response {
  int status = 0;
  std::string head;
  std::string body;
};

// One connection to a server on the loopback address, with full control of the bytes sent. Reading
// throws an Error if the server closes it first.
class Client {
 public:
  explicit Client(const std::string& url);
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  void send(std::string_view bytes) const;
  // `target` is such as "POST /tokenize". Each of `headers` ends with CRLF.
  void send_request(std::string_view target, std::string_view body = "",
                    std::string_view headers = "") const;
  void stop_sending() const;

  bool has_input() const;  // without waiting
  Response read_response();
  Response read_head();
  std::string read_chunk();  // empty at the end of the body
  std::string read_until_closed();

 private:
  bool receive();
  std::string take(size_t size);
  std::string take_through(std::string_view end);

  int socket_;
  std::string input_;
};

}  // namespace tacit::test
