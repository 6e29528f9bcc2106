#include "ranks/network.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "ranks/process.h"

namespace tacit::ranks {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds kAttemptTime = 3s;  // for one address, or one caller's greeting
constexpr std::chrono::seconds kArrivalTime = 60s;

// A host that has lost its power or its cable closes no socket, but acknowledges nothing either.
constexpr int kSilentHostMilliseconds = 7000;

using Secret = std::array<uint64_t, 2>;

struct Invitation {
  Secret secret{};
  uint16_t port = 0;                      // in network order, as addresses are
  std::array<in_addr_t, 32> addresses{};  // rank 0's, and then zeros
};

// It is sent bare, so that nobody takes a length from a stranger.
struct Greeting {
  Secret secret{};
  int32_t rank = 0;
  int32_t for_watch = 0;
};

struct Interface {
  in_addr_t address = 0;
  in_addr_t mask = 0;
};

std::vector<Interface> outward_interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) fail("cannot list the network interfaces: {}", errno_text());
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  const auto ipv4 = [](const sockaddr* any) {
    return reinterpret_cast<const sockaddr_in*>(any)->sin_addr.s_addr;
  };
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if ((entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    interfaces.push_back({ipv4(entry->ifa_addr), ipv4(entry->ifa_netmask)});
  }
  return interfaces;
}

Link tcp_socket() {
  Link link(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (link.socket() < 0) fail("cannot make a socket for a rank: {}", errno_text());
  return link;
}

void set_option(const Link& link, int level, int name, int value) {
  setsockopt(link.socket(), level, name, &value, sizeof value);
}

std::string own_name(int rank) {
  return fmt::format("rank {} (pid {} on {})", rank, getpid(), host_name());
}

Invitation listen_for_followers(const Link& listener, bool one_host, int port) {
  sockaddr_in local{.sin_family = AF_INET,
                    .sin_port = htons(port),
                    .sin_addr = {htonl(one_host ? INADDR_LOOPBACK : INADDR_ANY)}};
  auto* address = reinterpret_cast<sockaddr*>(&local);
  socklen_t size = sizeof local;
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(listener.socket(), address, size) != 0 || listen(listener.socket(), SOMAXCONN) != 0 ||
      getsockname(listener.socket(), address, &size) != 0) {
    fail("cannot listen for the other ranks on --master-port {}: {}", port, errno_text());
  }
  Invitation invitation{.port = local.sin_port, .addresses = {local.sin_addr.s_addr}};
  if (getentropy(invitation.secret.data(), sizeof(Secret)) != 0) {
    fail("cannot make a secret for the ranks: {}", errno_text());
  }
  if (one_host) return invitation;
  std::vector<Interface> interfaces = outward_interfaces();
  interfaces.resize(invitation.addresses.size());
  std::ranges::transform(interfaces, invitation.addresses.begin(), &Interface::address);
  return invitation;
}

// Each side sends the greeting and its name, the follower first.
void greet(const Link& link, const Greeting& greeting, int own_rank) {
  send(link.socket(), &greeting, sizeof greeting, MSG_NOSIGNAL);
  link.send(encode(own_name(own_rank)));
}

std::optional<Greeting> hear_greeting(const Link& link, const Secret& secret) {
  Greeting greeting;
  const ssize_t size = recv(link.socket(), &greeting, sizeof greeting, MSG_WAITALL);
  if (size != sizeof greeting || greeting.secret != secret) return std::nullopt;
  return greeting;
}

// Hears the other side's name, and gives the link to `peer`.
void attach(Link link, const Greeting& greeting, Peer& peer) {
  peer.name = Decoder(link.receive().value_or(Message())).take<std::string>();
  link.limit_waits(0s);
  set_option(link, IPPROTO_TCP, TCP_NODELAY, 1);
  if (greeting.for_watch != 0) {
    set_option(link, IPPROTO_TCP, TCP_USER_TIMEOUT, kSilentHostMilliseconds);
  }
  (greeting.for_watch != 0 ? peer.watch : peer.commands) = std::move(link);
}

std::vector<Peer> accept_followers(RankGroup& group, bool one_host, int port) {
  const Link listener = tcp_socket();
  Invitation invitation = listen_for_followers(listener, one_host, port);
  group.broadcast(std::as_writable_bytes(std::span(&invitation, 1)));

  std::vector<Peer> peers(group.size() - 1);
  const auto deadline = std::chrono::steady_clock::now() + kArrivalTime;
  while (true) {
    const auto absent = std::ranges::find_if(peers, [](const Peer& peer) {
      return peer.commands.socket() < 0 || peer.watch.socket() < 0;
    });
    if (absent == peers.end()) return peers;
    if (std::chrono::steady_clock::now() > deadline) {
      fail("rank {} has not connected to port {} of rank 0 in {} s", absent - peers.begin() + 1,
           ntohs(invitation.port), kArrivalTime.count());
    }
    if (!listener.ready(1s)) continue;
    Link caller(accept4(listener.socket(), nullptr, nullptr, SOCK_CLOEXEC));
    caller.limit_waits(kAttemptTime);
    if (const std::optional<Greeting> greeting = hear_greeting(caller, invitation.secret)) {
      greet(caller, *greeting, 0);
      attach(std::move(caller), *greeting, peers.at(greeting->rank - 1));
    }
  }
}

// Those on a network of this host's come first. One that this host has too, such as a container
// bridge's, leads to rank 0 only if it runs here, and then they all do.
std::vector<in_addr_t> likeliest_first(const Invitation& invitation) {
  const std::vector<Interface> own = outward_interfaces();
  const auto remoteness = [&](in_addr_t address) {
    if (std::ranges::count(own, address, &Interface::address) > 0) return 2;
    const auto neighbour = [address](Interface one) {
      return ((one.address ^ address) & one.mask) == 0;
    };
    return std::ranges::any_of(own, neighbour) ? 0 : 1;
  };
  std::vector<in_addr_t> addresses(invitation.addresses.begin(), invitation.addresses.end());
  std::erase(addresses, 0);
  std::ranges::stable_sort(addresses, {}, remoteness);
  return addresses;
}

// Returns whether rank 0 answered.
bool call(in_addr_t address, uint16_t port, const Greeting& greeting, Peer& leader) {
  Link link = tcp_socket();
  link.limit_waits(kAttemptTime);
  const sockaddr_in remote{.sin_family = AF_INET, .sin_port = port, .sin_addr = {address}};
  if (connect(link.socket(), reinterpret_cast<const sockaddr*>(&remote), sizeof remote) != 0) {
    return false;
  }
  link.limit_waits(kArrivalTime);
  greet(link, greeting, greeting.rank);
  if (!hear_greeting(link, greeting.secret)) return false;
  attach(std::move(link), greeting, leader);
  return true;
}

std::vector<Peer> call_leader(RankGroup& group) {
  Invitation invitation;
  group.broadcast(std::as_writable_bytes(std::span(&invitation, 1)));
  std::vector<Peer> peers(1);
  std::vector<std::string> tried;
  for (const in_addr_t address : likeliest_first(invitation)) {
    if (call(address, invitation.port, {invitation.secret, group.rank(), 0}, peers[0]) &&
        call(address, invitation.port, {invitation.secret, group.rank(), 1}, peers[0])) {
      return peers;
    }
    tried.emplace_back(inet_ntoa({address}));
  }
  fail("{} cannot reach rank 0 on port {} of {}; --master-port chooses one that a firewall allows",
       own_name(group.rank()), ntohs(invitation.port), fmt::join(tried, ", "));
}

}  // namespace

std::vector<Peer> connect_ranks(RankGroup& group, bool one_host, int port) {
  return group.rank() == 0 ? accept_followers(group, one_host, port) : call_leader(group);
}

}  // namespace tacit::ranks
