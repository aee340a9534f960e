// Bytes that a guest, a visitor or a remote server sends through one of the two HTTP proxies.
#include "base/authority.h"
#include "base/base64.h"
#include "http/forward.h"
#include "io/async.h"
#include "net/registries.h"
#include "net/secrets.h"
#include "peers.h"
#include "server/core/port_hosts.h"
#include "targets.h"

namespace cloche::fuzz {
namespace {

const std::string kValue = "abcabd";

// It has all of its input at once, and then stays open.
class ScriptedPeer : public Stream {
 public:
  explicit ScriptedPeer(std::string_view input) {
    in_pieces(input, [&](std::string_view piece) { pieces_.emplace_back(piece); });
  }

  Task<std::string> read() override {
    if (next_ < pieces_.size()) co_return pieces_[next_++];
    co_await sleep_for(1s);
    co_return "";
  }
  Task<> write(std::string_view bytes) override {
    received += bytes;
    co_return;
  }
  Task<> close_write() override { co_return; }
  void reset() override {}

  std::string received;

 private:
  std::vector<std::string> pieces_;
  size_t next_ = 0;
};

class NoFilter : public http::ResponseFilter {
  void edit(http::Head& /*head*/) override {}
};

Task<> forward_one(ScriptedPeer& client, ScriptedPeer& server, bool& is_websocket) {
  http::Reader requests(client, http::MessageKind::Request);
  http::Reader responses(server, http::MessageKind::Response);
  http::Head request = co_await requests.head();
  is_websocket = request.fields.contains("upgrade");
  request.replace_lines("Host", "good");
  net::Mask mask;
  net::insert_secrets({{"A", {.value = kValue}}}, request, mask);
  server::take_tokens(request);
  NoFilter filter;
  http::Forwarded outcome;
  co_await survives(http::forward(std::move(request), requests, responses, filter, outcome));
}

// A NUL divides what the client sends from what the server sends.
void check_forwarding(std::string_view input) {
  const size_t middle = std::min(input.find('\0'), input.size());
  ScriptedPeer client(input.substr(0, middle));
  ScriptedPeer server(input.substr(std::min(middle + 1, input.size())));
  bool is_websocket = false;
  run_to_end(forward_one(client, server, is_websocket), Time::Simulated);
  const auto hosts = hosts_seen_by_server(server.received);
  ensure(is_websocket || hosts.size() <= 1, "a server sees only the request that was checked");
  ensure(hosts.empty() || hosts[0] == "good", "a server sees the Host that was set");
}

void check_mask(std::string_view input) {
  net::Mask mask;
  for (const std::string& value : {kValue, std::string("dab")}) mask.add(value);
  std::string passed;
  in_pieces(input, [&](std::string_view piece) { passed += mask.pass(piece); });
  passed += mask.finish();
  ensure(passed == mask.whole(input), "it makes no difference where a stream is cut");
  ensure(passed.size() == input.size() && passed.find(kValue) == std::string::npos,
         "a value is replaced by as many bytes");
  net::Mask other;
  other.add(std::string(kValue.size(), 'z'));
  ensure(mask.pass(input).size() == other.pass(input).size(),
         "what is held back tells nothing of a value but its size");
  mask.finish();

  net::FrameMask frames(mask);
  size_t released = 0;
  in_pieces(input, [&](std::string_view piece) { released += frames.pass(piece).size(); });
  ensure(released <= input.size() && released + 14 > input.size(), "little is held back");
}

void check_registry_target(std::string_view input) {
  const net::Registry registry{.shown = {.path = "/in/"}, .real = {.path = "/real/in/"}};
  if (const auto target = registry.real_target(input)) {
    const std::string path = percent_decoded(split(*target, '?')[0]).value_or("");
    ensure(fs::path(path).lexically_normal().native().starts_with("/real/in/"),
           "a request stays in the registry's folder");
  }
  if (const auto url = net::Url::parse(input)) {
    ensure(url->path.starts_with('/') && is_made_of(url->site.authority(), ".-_:[]"),
           "a redirect's site fits in a Host field");
  }
}

void check_port_names(std::string_view input) {
  const server::PortHosts hosts("http://*.a.test", {});
  if (const auto port = hosts.find(input))
    ensure(is_made_of(port->session, "") && port->port != 0, "a session's id is a plain name");
  const server::SessionPort port{"session", 80};
  ensure(!server::expiry_of(input, port, "key") || input == server::sign_port(port, 9, "key"),
         "a token cannot be changed");
}

}  // namespace

std::vector<Target> through_proxy() {
  using namespace std::string_literals;
  const std::string bad = "GET / HTTP/1.1\r\nHost: evil\r\n\r\n";
  const std::string put =
      cat("PUT /?cloche_token=1&b HTTP/1.1\r\nCookie: a=b; cloche_token=2\r\n",
          "Authorization: Basic ", to_base64(net::placeholder_for("A")), "\r\n");
  const std::string reply =
      "\0HTTP/1.1 100 \r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"s;
  return {
      {"forwarding",
       check_forwarding,
       {put + "Content-Length: 30\r\n\r\n" + bad + bad + reply,
        put + "Transfer-Encoding: chunked\r\n\r\n1e\r\n" + bad + "\r\n0\r\n\r\n" + bad + reply,
        put + "Upgrade: websocket\r\n\r\nframe\0HTTP/1.1 101 \r\n\r\nframe"s}},
      {"mask",
       check_mask,
       {"\x81\x0e"
        "abcabcabdabcab\x82\x7e\0\6abcabd"s}},
      {"registry-target", check_registry_target, {"/in/a%2eb/..c/d?e=/../", "https://[::1]:8/a?b"}},
      {"port-names",
       check_port_names,
       {cat("80-", std::string(32, 'a'), ".a.test:1"),
        server::sign_port({"session", 80}, 9, "key")}},
  };
}

}  // namespace cloche::fuzz
