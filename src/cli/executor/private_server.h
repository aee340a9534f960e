// A server of this command's own, for when CLOCHE_URL names none.
#pragma once

#include "base/process.h"
#include "cli/executor/client.h"

namespace cloche::cli {

// The server ends with this process, however that ends.
class PrivateServer {
 public:
  explicit PrivateServer(bool is_quiet);
  PrivateServer(const PrivateServer&) = delete;
  ~PrivateServer();

  // Waits until it listens. Throws the error that kept it from starting.
  Task<std::string> url() const;

 private:
  fs::path folder_;
  Pipe input_ = make_pipe(), output_ = make_pipe();
  std::optional<Child> process_;
};

struct ServerAndClient {
  std::unique_ptr<PrivateServer> own_server;  // Null if CLOCHE_URL names one.
  Client client;
};
Task<ServerAndClient> reach_server(const Config& config, bool is_quiet);

}  // namespace cloche::cli
