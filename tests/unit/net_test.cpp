#include <rapidcheck.h>

#include "../fuzz/peers.h"
#include "guest/net/dns.h"
#include "net/client_hello.h"
#include "net/inspector.h"
#include "net/policy.h"
#include "net/port.h"
#include "support.h"

namespace cloche::net {
namespace {

using namespace std::string_literals;
using Names = std::vector<std::string>;

Ip address_of(const char* text) { return Ip::parse(text).value_or(Ip()); }

TEST(NetworkPolicy, RefusesSpecialAddressesInEverySpelling) {
  const Policy policy(std::nullopt, {});
  const std::map<std::string, std::vector<const char*>> kinds = {
      {"loopback", {"127.0.0.1", "127.255.255.254", "::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1"}},
      {"private",
       {"10.0.0.1", "172.16.0.0", "172.31.255.255", "192.168.1.1", "100.100.100.200",
        "fd00:ec2::254", "::ffff:a00:1"}},
      {"link-local", {"169.254.169.254", "fe80::1", "64:ff9b::a9fe:a9fe"}},
      {"multicast", {"224.0.0.1", "ff02::1"}},
      {"reserved",
       {"0.0.0.0", "255.255.255.255", "198.18.0.1", "192.0.0.192", "::", "::7f00:1", "fec0::1",
        "2002:7f00:1::", "2001::1", "64:ff9b:1::1"}}};
  for (const auto& [kind, addresses] : kinds) {
    for (const char* text : addresses)
      EXPECT_THAT(policy.check_address(address_of(text), {}), HasSubstr(kind)) << text;
  }
  for (const char* text : {"11.0.0.0", "172.32.0.0", "100.128.0.0", "2a00::1", "64:ff9b::b00:1"})
    EXPECT_EQ(policy.check_address(address_of(text), {}), "") << text;
}

TEST(NetworkPolicy, TheOperatorsRangesAloneAreOpened) {
  const Policy policy(std::nullopt, {Range::parse("10.1.0.0/17").value_or(Range())});
  EXPECT_EQ(policy.check_address(address_of("10.1.127.255"), {}), "");
  EXPECT_NE(policy.check_address(address_of("10.1.128.0"), {}), "");
  EXPECT_THAT(policy.check_address(address_of("11.0.0.1"), {address_of("11.0.0.1")}),
              HasSubstr("the host's own"));
  for (const char* bad : {"", "10.0.0.0/33", "10.0.0.0/", "10.0/8", "::/129", "a/8"})
    EXPECT_FALSE(Range::parse(bad)) << bad;
}

TEST(NetworkPolicy, MatchesWholeNames) {
  const Policy policy(Names{"Example.COM.", "*.cdn.net", "db.io:5432", "BÜCHER.de"}, {});
  for (const char* host : {"example.com", "EXAMPLE.com.", "a.b.cdn.net", "xn--bcher-kva.de"})
    EXPECT_EQ(policy.check_host(host, 443), "") << host;
  for (const auto& host : Names{"www.example.com", "badexample.com", "example.com.evil.io",
                                "cdn.net", "xcdn.net", ".cdn.net", "a b.cdn.net", "db.io",
                                "11.0.0.1", "::1", "example.com\0.x"s, "example.com..", ""})
    EXPECT_NE(policy.check_host(host, 443), "") << host;
  EXPECT_EQ(policy.check_host("db.io", 5432), "");
  EXPECT_NE(Policy(Names(), {}).check_host("example.com", 80), "");
  for (const char* number : {"2130706433", "0x7f000001", "127.1", "0177.0.0.1"})
    EXPECT_NE(Policy(std::nullopt, {}).check_host(number, 80), "") << number;
}

TEST(NetworkPolicy, RefusesEntriesThatWouldMatchNothing) {
  for (const char* bad : {"", "*", "https://a.com", "a.com/x", "1.2.3.4", "[::1]:80", "a.com:0",
                          "a.com:65536", "a.*.com", "*a.com", "a.com,b.com"}) {
    EXPECT_THAT(error_of([&] { Domain::parse(bad); }), HasSubstr("allowed_domains has")) << bad;
  }
}

using fuzz::hello_to;

std::string in_records_of(size_t size, std::string_view hello) {
  std::string records;
  for (size_t at = 5; at < hello.size(); at += size) {
    const auto part = hello.substr(at, size);
    records += cat("\x16\3\1\0"s, static_cast<char>(part.size()), part);
  }
  return records;
}

struct Inspection {
  Inspection(std::string_view bytes, size_t step) {
    Inspector inspector([](std::string_view host) { return host == "good" ? "" : "denied"; });
    for (size_t at = 0; at < bytes.size(); at += step)
      passed += inspector.pass(bytes.substr(at, step));
    if (const auto& found = inspector.violation()) refusal = found->host + ' ' + found->reason;
  }
  std::string passed, refusal;
};

TEST(Inspector, PassesAnEmptyChunkedBodyThatComesByteByByte) {
  const std::string request =
      "PUT / HTTP/1.1\r\nHost: good\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
  const Inspection seen(request, 1);
  EXPECT_EQ(seen.refusal, "");
  EXPECT_EQ(seen.passed, request);
}

TEST(Inspector, PassesWhatIsAllowedHoweverItIsSplit) {
  const std::string looks_bad = "GET / HTTP/1.1\r\nHost: evil\r\n\r\n";
  for (const auto& bytes :
       Names{hello_to("good") + looks_bad, in_records_of(7, hello_to("good")),
             "GET / HTTP/1.1\r\nhost:  good:80\r\n\r\nGET http://good/ HTTP/1.0\r\n\r\n",
             "PUT / HTTP/1.1\r\nHost: good\r\nContent-Length: 30\r\n\r\n" + looks_bad,
             "PUT / HTTP/1.1\r\nHost: good\r\nTransfer-Encoding: chunked\r\n\r\n1e;x\r\n" +
                 looks_bad + "\r\n0\r\nA: b\r\n\r\n",
             "SSH-2.0-x\r\n\0\1"s, "*1\r\n$4\r\nPING\r\n", "half a line"}) {
    for (const size_t step : {1, 2, 13, 9999}) {
      const Inspection seen(bytes, step);
      EXPECT_EQ(seen.refusal, "") << bytes;
      EXPECT_EQ(seen.passed, bytes);
    }
  }
}

TEST(Inspector, NoDeniedNameGetsThrough) {
  const std::string first = "GET / HTTP/1.1\r\nHost: good\r\n";
  const std::string second = "\r\nGET / HTTP/1.1\r\nHost: evil\r\n\r\n";
  const Names attempts = {
      hello_to("evil"),
      hello_to(nullptr),
      in_records_of(3, hello_to("evil")),
      second,
      first + second,
      first + "Host: evil\r\n\r\n",
      first + "X: y\nHost: evil\r\n\r\n",
      first + "X: y\r\n Host: evil\r\n\r\n",
      first + "X: y\rHost: evil\r\n\r\n",
      first + "Content-Length: 30, 30\r\n" + second,
      first + "Transfer-Encoding: chunked\r\n\r\n20;a=\"\n\"\r\n" + second,
      first + "Transfer-Encoding: gzip, chunked\r\n\r\n20\r\n" + second,
      first + "Host : evil\r\n\r\n",
      first + "Upgrade: websocket\r\n" + second,
      first + "Content-Length: 30\r\nContent-Length: 0\r\n" + second,
      first + "Content-Length: 35\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n" + second,
      "GET / HTTP/1.1\nHost: evil\n\n",
      "GET http://evil/\r\n",
      "GET /\r\nHost: evil\r\n\r\n",
      "GET\t/\r\nHost: evil\r\n\r\n",
      "\x15\3\1\0\2\1\x5a"s + hello_to("evil"),
      hello_to("evil").replace(1, 1, "\2"),
      "GET http://evil/ HTTP/1.1\r\nHost: good\r\n\r\n",
      "CONNECT evil:443 HTTP/1.1\r\nHost: good\r\n\r\n",
      "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\nevil"};
  for (const auto& bytes : attempts) {
    for (const size_t step : {1, 5, 9999}) {
      const Inspection seen(bytes, step);
      EXPECT_NE(seen.refusal, "") << bytes;
      // The start of a first line may be forwarded, but never its end.
      if (seen.passed.find('\n', 2) != std::string::npos ||
          seen.passed.find('\x16') != std::string::npos) {
        EXPECT_THAT(seen.passed, testing::Not(HasSubstr("evil")));
      }
    }
  }
}

TEST(Inspector, PassesEachChunkWholeWithoutWaitingForTheNext) {
  const std::string bytes =
      "PUT / HTTP/1.1\r\nHost: good\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n";
  for (const size_t step : {1, 9999}) EXPECT_EQ(Inspection(bytes, step).passed, bytes);
}

TEST(Inspector, LeavesHttpOnlyIfTheServerAgrees) {
  for (const char* status : {"101", "200"}) {
    Inspector inspector([](std::string_view /*host*/) { return ""; });
    inspector.pass("GET / HTTP/1.1\r\nHost: a\r\nUpgrade: WebSocket\r\n\r\n");
    inspector.observe_reply("HTTP/1.");
    inspector.observe_reply(cat("1 ", status, " x\r\n\r\n"));
    EXPECT_EQ(inspector.pass("\x81\n").empty(), status == "200"s);
  }
}

TEST(ClientHello, AChangedByteGivesNoOtherSitesName) {
  const std::string hello = hello_to("example.com");
  EXPECT_EQ(server_name_in(hello), "example.com");
  EXPECT_TRUE(rc::check([&](uint16_t at, char byte) {
    std::string changed = hello;
    changed[at % hello.size()] = byte;
    RC_ASSERT(changed.find(server_name_in(changed).value_or("")) != std::string::npos);
    RC_ASSERT(!server_name_in(hello.substr(0, at % hello.size())));
  }));
}

TEST(Dns, AnswersAQuestionAndIgnoresItsParts) {
  const std::string question = "\3WwW\2io\0\0\1\0\1"s;
  const std::string packet = "id\1\0\0\1\0\0\0\0\0\0"s + question;
  const auto query = guest::Query::parse(packet + "an EDNS record").value_or(guest::Query());
  ASSERT_EQ(query.name, "www.io");
  EXPECT_EQ(query.answer(0x01020304),
            "id\x81\x80\0\1\0\1\0\0\0\0"s + question + "\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\1\2\3\4"s);
  for (size_t size = 0; size < packet.size(); ++size)
    EXPECT_FALSE(guest::Query::parse(packet.substr(0, size))) << size;
}

TEST(Ports, AreParsedAndChecked) {
  const PortMapping port = PortMapping::parse("53:5353/UDP");
  EXPECT_EQ(cat(port.internal, ' ', port.external, ' ', port.protocol()), "53 5353 udp");
  for (const char* bad : {"", "a", "1:", "1:2:3", "0", "65536", "-1", "1:65536", "1/sctp"})
    EXPECT_NE(error_of([&] { check_ports({PortMapping::parse(bad)}); }), "(no error)") << bad;
  EXPECT_THAT(error_of([] { check_ports({{1, 9}, {2, 9}}); }), HasSubstr("9 twice"));
}

}  // namespace
}  // namespace cloche::net
