#include "guest/net/socket_table.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstdio>

#include "base/fd.h"
#include "base/text.h"

namespace cloche::guest {
namespace {

struct Row {
  unsigned port = 0, state = 0;
};

std::vector<Row> read_table(std::string_view protocol, int family) {
  const auto table = read_file_if_any(cat("/proc/net/", protocol, family == AF_INET ? "" : "6"));
  std::vector<Row> rows;
  for (const std::string_view line : split(table, '\n')) {
    Row row;
    // NOLINTNEXTLINE(cert-err34-c): the kernel writes these numbers.
    if (sscanf(std::string(line).c_str(), "%*u: %*[^:]:%x %*s %x", &row.port, &row.state) == 2)
      rows.push_back(row);
  }
  return rows;
}

}  // namespace

bool is_bound(std::string_view protocol, int family, uint16_t port) {
  return std::ranges::count(read_table(protocol, family), port, &Row::port) > 0;
}

bool is_any_connecting() {
  return std::ranges::any_of(std::array{AF_INET, AF_INET6}, [](int family) {
    return std::ranges::count(read_table("tcp", family), TCP_SYN_SENT, &Row::state) > 0;
  });
}

}  // namespace cloche::guest
