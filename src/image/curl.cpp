#include "image/curl.h"

#include "base/error.h"
#include "image/chore.h"

namespace cloche::image {
namespace {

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
               "--speed-time", "30"},
              input.get(),
              reply.get(),
              transfer.most};
  const auto problem = co_await failure_of(std::move(curl));
  if (!problem) co_return reply;
  const bool is_absent = problem->ends_with("error: 404") || problem->starts_with("curl: (37)");
  fail(is_absent ? Fault::AssetNotFound : Fault::DownloadFailed, *problem);
}

Task<Fd> download(const Store& store, std::string url, std::string remedy, uint64_t most) {
  Transfer transfer{url, {{"location", ""}, {"max-redirs", "10"}}, most};
  transfer.options.emplace_back("proto-redir",
                                url.starts_with("https:") ? "=https" : "=http,https");
  try {
    co_return co_await run_curl(store, std::move(transfer));
  } catch (const Error& error) {
    if (error.fault() != Fault::AssetNotFound && error.fault() != Fault::DownloadFailed) throw;
    fail(error.fault(), "cannot download ", shown_url(url), " (", error.what(), "); ", remedy);
  }
}

std::string shown_url(std::string url) {
  url.resize(std::min(url.find('?'), url.size()));
  if (const size_t mark = url.find("://"); mark != std::string::npos) {
    const size_t start = mark + 3;
    const size_t at = url.rfind('@', url.find('/', start));
    if (at != std::string::npos && at >= start) url.erase(start, at + 1 - start);
  }
  return printable(url);
}

}  // namespace cloche::image
