// The HTTP service: its connections, and its life from the first one to the drain.
#pragma once

#include "server/exchange.h"
#include "server/service.h"

namespace cloche::server {

class Server {
 public:
  // Binds the address. The engine must be open, and all arguments must outlive the server.
  Server(const Config& config, const Assets& assets, Engine& engine, Progress progress);

  [[nodiscard]] std::string url() const;

  // Serves until a drain has ended.
  Task<> run();
  // Takes no more runs, and gives those that it has some time. A second call cancels them.
  void drain();
  // Opens the audit log and the TLS files again. If that fails, the old ones stay.
  void reload();

 private:
  Task<> accept_all();
  Task<> serve(Fd peer);
  Task<> converse(http::Socket& socket, Latch& evicted);
  int64_t& count_connection_of(const std::string& caller);
  Task<> return_memory();
  Task<> until_drained();

  const Config::Service& settings_;
  Progress progress_;
  http::TlsContext tls_;
  http::Listener listener_;
  Service service_;
  Latch draining_;
  Buffered buffered_;
  bool was_busy_ = false;
  // Connections that are not serving a known caller, the oldest first.
  std::list<Latch*> strangers_;
  std::map<std::string, int64_t> connections_of_;  // Each known caller.
  TaskGroup connections_{progress_};
};

}  // namespace cloche::server
