#include "cli/executor/private_server.h"

#include <unistd.h>

#include <boost/json/parse.hpp>

namespace cloche::cli {

namespace {

constexpr Duration kLongestStop = 10min;  // It may have sessions to save.

}  // namespace

PrivateServer::PrivateServer(bool is_quiet) {
  std::string folder = fs::temp_directory_path() / "cloche-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) fail_system(errno, "make " + folder);
  folder_ = folder;
  Command command{.argv = {"/proc/self/exe", "serve", "--private", "--pool=0",
                           cat("--listen=unix:", folder_ / "socket")},
                  .env = own_environment(),
                  .fds = {input_.read.get(), output_.write.get(), STDERR_FILENO}};
  if (is_quiet) command.argv.emplace_back("--quiet");
  process_.emplace(command);
  output_.write.close();
}

PrivateServer::~PrivateServer() {  // NOLINT(bugprone-exception-escape)
  input_.write.close();
  if (process_) is_ready(process_->pidfd(), POLLIN, kLongestStop);
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

Task<std::string> PrivateServer::url() const {
  http::LineReader lines([&] { return read_next(output_.read.get()); }, kMiB);
  const std::string line = co_await lines.next();
  if (line.empty()) fail(Fault::HostFailure, "the server did not start; see `cloche doctor`");
  const boost::json::object reply = boost::json::parse(line).as_object();
  if (reply.contains("error")) throw error_in(reply);
  co_return std::string(reply.at("url").as_string());
}

Task<ServerAndClient> reach_server(const Config& config, bool is_quiet) {
  std::unique_ptr<PrivateServer> own;
  std::string url = config.client.url;
  if (url.empty()) {
    own = std::make_unique<PrivateServer>(is_quiet);
    url = co_await own->url();
  }
  co_return ServerAndClient{std::move(own), Client(config, url)};
}

}  // namespace cloche::cli
