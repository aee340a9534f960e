// The HTTP service: its connections, and its life from the first one to the drain.
#pragma once

#include "server/core/exchange.h"
#include "server/core/service.h"
#include "server/e2b/front_end.h"
#include "server/router.h"

namespace cloche::server {

class Server {
 public:
  // Binds the address. The engine must be open, and all arguments must outlive the server.
  Server(const Config& config, Engine& engine, Progress progress);

  [[nodiscard]] std::string url() const { return listener_.address().url(); }

  // Serves until a drain has ended.
  Task<> run();
  // Refuses new runs, and gives accepted runs time to finish. A second call cancels them.
  // Detached sessions are saved in any case.
  void drain();
  // Opens the audit log and the TLS files again, and takes the keys, the quotas and the ceilings
  // from what `read_settings` returns. Whichever of those fails stays as it was.
  void reload(const std::function<Config()>& read_settings);

 private:
  Task<> accept_all();
  Task<> serve(Fd peer);
  Task<> serve_requests(http::Connection& connection, Latch& evicted);
  int64_t& count_connection_of(const std::string& caller);
  Task<> return_memory();
  Task<> until_drained();
  Task<> finish_calls();

  const Config::Service& settings_;
  Progress progress_;
  http::TlsContext tls_;
  http::Listener listener_;
  Routes routes_ = all_routes();
  Service service_;
  e2b::FrontEnd e2b_{service_};
  Latch draining_;
  Buffered buffered_;
  bool was_busy_ = false;
  // Connections that are not serving a known caller, the oldest first.
  std::list<Latch*> unauthenticated_;
  std::map<std::string, int64_t> connections_of_;  // By authenticated caller.
  TaskGroup connections_{progress_};
};

}  // namespace cloche::server
