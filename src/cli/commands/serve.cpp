// `cloche serve`
#include <malloc.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <bit>
#include <csignal>

#include "base/process.h"
#include "cli/commands.h"
#include "cli/own_process.h"
#include "server/server.h"

namespace cloche::cli {
namespace {

void read_flag(std::string_view name, const std::optional<std::string>& text, int64_t least,
               int64_t most, int64_t& into) {
  if (!text) return;
  into = parse_number<int64_t>(*text).value_or(-1);
  if (into >= least && into <= most) return;
  fail(Fault::InvalidRequest, name, " is ", quote(*text), "; it must be a whole number from ",
       least, " to ", most);
}

// The SDK's own server has one trusted caller, whatever the settings say about a shared one.
void make_private(Config& config) {
  const Config::Service shared = std::exchange(config.service, {});
  Config::Service& service = config.service;
  config.api_key.clear();
  service.is_private = true;
  service.images = shared.images;
  service.pool = shared.pool;
  service.pool_extra = shared.pool_extra;
  service.pool_extra_seconds = shared.pool_extra_seconds;
  service.pool_languages = shared.pool_languages;
  service.capacity = shared.capacity;
  service.capacity_memory_mb = shared.capacity_memory_mb;
  service.audit_log = shared.audit_log == "-" ? "" : shared.audit_log;
  service.audit_content = shared.audit_content;
  service.max_queue = service.max_connections = 100'000;
  service.max_request_mb = service.max_response_mb = 1024;
  // Its caller may be stopped in a debugger, or have a forked child that is still at work.
  service.max_queue_seconds = 86'400;
  service.client_timeout = service.drain_seconds = 3600;
}

Config with_flags(Config config, const Arguments& arguments) {
  if (arguments.is_private) make_private(config);
  Config::Service& service = config.service;
  service.listen = arguments.listen.value_or(service.listen);
  service.tls_cert = arguments.tls_cert.value_or(service.tls_cert);
  service.tls_key = arguments.tls_key.value_or(service.tls_key);
  service.tls_client_ca = arguments.tls_client_ca.value_or(service.tls_client_ca);
  service.no_auth = service.no_auth || arguments.no_auth;
  read_flag("--pool", arguments.pool, 0, kLargestPool, service.pool);
  read_flag("--capacity", arguments.capacity, 1, kLargestCapacity, service.capacity);
  for (const auto& image : service.images) {
    if (!image::is_recipe_file(image) || access(image.c_str(), R_OK) == 0) continue;
    fail(Fault::InvalidConfig, "images has ", quote(image),
         ", which cannot be read; check the path");
  }
  return config;
}

// A connection may need a descriptor for a file too, and a sandbox has about a dozen.
void make_room_for_connections(Config::Service& service) {
  const auto files = static_cast<int64_t>(allow_open_files(1U << 19U));
  service.max_connections = std::min(service.max_connections, files / 3);
}

// Fits max_disk_mb to the disk, unless the operator has set it. Sizes that are powers of two keep a
// restart from needing new snapshots.
void fit_ceilings_to_disk(Config& config) {
  fs::path folder = fs::absolute(config.images.cache_dir);
  std::error_code unknown;  // Then the cache will say what is wrong.
  while (!fs::exists(folder, unknown) && folder.has_relative_path()) folder = folder.parent_path();
  const uint64_t half_mb = fs::space(folder, unknown).available / kMiB / 2;
  const auto most_mb = static_cast<int64_t>(std::bit_floor(std::max<uint64_t>(half_mb, 64)));
  const auto fit = [&](Ceilings& ceilings) {
    if (!ceilings.is_disk_set) ceilings.max_disk_mb = std::min(ceilings.max_disk_mb, most_mb);
  };
  fit(config.ceilings);
  for (Key& key : config.service.keys) fit(key.ceilings);
}

Task<> handle_signals(int signals, server::Server& server, const Arguments& arguments) {
  const auto read_settings = [&] {
    Config config = with_flags(load_config(), arguments);
    fit_ceilings_to_disk(config);
    return config;
  };
  while (true) {
    co_await until_ready(signals, POLLIN);
    signalfd_siginfo info{};
    check(read(signals, &info, sizeof(info)), "read a signal");
    info.ssi_signo == SIGHUP ? server.reload(read_settings) : server.drain();
  }
}

// The parent's end closes stdin, unless a child that it forked has kept the pipe.
Task<> follow_parent(Fd parent, server::Server& server) {
  if (parent) {
    co_await either(until_ready(STDIN_FILENO, POLLIN), until_ready(parent.get(), POLLIN));
    server.drain();
  }
  co_await forever();
}

Task<> serve_until_drained(const Context& context, const Config& config) {
  const bool is_private = context.arguments.is_private;
  const Fd signals = watch_signals({SIGTERM, SIGINT, SIGHUP});
  Fd parent = is_private ? open_pidfd(getppid()) : Fd();
  const Progress progress = context.console.progress();
  Engine engine(config, context.assets, progress);
  co_await engine.open();
  engine.backend_for(default_run(config.ceilings).sandbox);
  for (const auto& image : config.service.images) {
    if (image::is_recipe(image) || engine.library().find(image)) continue;
    fail(Fault::InvalidConfig, "images has ", quote(image),
         "; give a name from `cloche image list`, or the path of a recipe that ends in .toml");
  }
  server::Server server(config, engine, progress);
  if (is_private) {
    Console::print_json(boost::json::object{{"url", server.url()}});
  } else {
    progress("listening on " + printable(server.url()));
  }
  co_await either(server.run(), both(handle_signals(signals.get(), server, context.arguments),
                                     follow_parent(std::move(parent), server)));
}

}  // namespace

int serve(const Context& context) {
  Config config = with_flags(context.config, context.arguments);
  make_room_for_connections(config.service);
  fit_ceilings_to_disk(config);
  // Large bodies then go back to the system as soon as they are freed.
  mallopt(M_MMAP_THRESHOLD, 512 * kKiB);
  // Each worker thread would get an arena of its own, whose top `malloc_trim` cannot return.
  mallopt(M_ARENA_MAX, 1);
  run_to_end(serve_until_drained(context, config));
  return 0;
}

}  // namespace cloche::cli
