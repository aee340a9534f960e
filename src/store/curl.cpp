#include "store/curl.h"

#include <unistd.h>

#include "store/host_command.h"

namespace cloche::store {
namespace {

constexpr size_t kStatusSize = 3;

std::string config_line(std::string_view name, std::string_view value) {
  std::string line = cat(name, " = \"");
  for (const char c : value) {
    if (c == '"' || c == '\\' || c == '\n') line += '\\';
    line += c == '\n' ? 'n' : c;
  }
  return line + "\"\n";
}

}  // namespace

Task<Fd> run_curl(const Store& store, Transfer transfer) {
  std::string config = config_line("url", transfer.url);
  for (const auto& [name, value] : transfer.options)
    config += value.empty() ? name + '\n' : config_line(name, value);
  const Fd input = reopen(sealed_file("curl", config).get());
  Fd reply = store.unnamed_file();
  Filter curl{"curl",
              {"--disable", "--config", "-", "--fail", "--silent", "--show-error", "--globoff",
               "--proto", "=http,https,file", "--connect-timeout", "10", "--speed-limit", "1000",
               "--speed-time", "30", "--write-out", "%{response_code}"},
              input.get(),
              reply.get(),
              std::max(transfer.most, transfer.most + kStatusSize)};
  const auto problem = co_await run_for_error(std::move(curl));
  // The status follows the reply, and is 000 if there was none, as for a file.
  const size_t size = std::max<size_t>(status_of(reply.get()).st_size, kStatusSize) - kStatusSize;
  const bool is_whole = !problem || problem->starts_with("curl: (22)");
  const int status = parse_number<int>(read_at(reply.get(), size, kStatusSize)).value_or(0);
  if (is_whole && status >= 300) throw HttpError(status);
  if (problem)
    fail(problem->starts_with("curl: (37)") ? Fault::AssetNotFound : Fault::DownloadFailed,
         *problem);
  check(ftruncate(reply.get(), static_cast<off_t>(size)), "write to the cache");
  co_return reply;
}

Task<Fd> download(const Store& store, std::string url, std::string remedy, uint64_t most) {
  Transfer transfer{url, {{"location", ""}, {"max-redirs", "10"}}, most};
  transfer.options.emplace_back("proto-redir",
                                url.starts_with("https:") ? "=https" : "=http,https");
  try {
    co_return co_await run_curl(store, std::move(transfer));
  } catch (const Error& error) {
    if (error.fault() != Fault::AssetNotFound && error.fault() != Fault::DownloadFailed) throw;
    fail(error.fault(), "cannot download ", redacted_url(url), " (", error.what(), "); ", remedy);
  }
}

std::string redacted_url(std::string url) {
  url.resize(std::min(url.find('?'), url.size()));
  if (const size_t mark = url.find("://"); mark != std::string::npos) {
    const size_t start = mark + 3;
    const size_t at = url.rfind('@', url.find('/', start));
    if (at != std::string::npos && at >= start) url.erase(start, at + 1 - start);
  }
  return printable(url);
}

}  // namespace cloche::store
