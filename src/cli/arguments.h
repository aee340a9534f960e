// The command line, as it was typed. Values stay text here; run/plan.h interprets them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cloche::cli {

enum class Verb : uint8_t {
  Run,
  Shell,
  Batch,
  Serve,
  Ps,
  Kill,
  Network,
  Url,
  Mcp,
  Doctor,
  Prefetch,
  CacheList,
  CachePrune,
  ImageBuild,
  ImageList,
  ImageRemove,
  ImageExport,
  ImageImport,
  ImagePull
};

struct SourceArgument {
  std::string text;
  bool is_code = false;  // Given with -c, so never a file.
};

struct Arguments {
  Verb verb = Verb::Run;
  bool json = false;
  bool quiet = false;

  std::vector<SourceArgument> sources;
  std::vector<std::string> program_args;
  std::optional<std::string> language, jobs;
  std::optional<std::string> timeout, memory, cpus, disk, max_processes;
  std::optional<std::string> image, backend, arch, displays;
  std::optional<std::string> user, cwd;
  bool root = false;
  std::optional<std::string> session, commit;  // For `cloche shell`.
  std::vector<std::string> limits, env, env_files, uploads, downloads, require;
  std::vector<std::string> packages, requirements, allowed_domains, secrets, exposed;
  bool cold = false;
  bool no_validation = false;
  bool network = false, registries = false;
  std::optional<std::string> port, expires_in;

  std::optional<std::string> listen, pool, capacity, tls_cert, tls_key, tls_client_ca;
  bool no_auth = false;
  bool is_private = false;

  bool all = false;

  std::string subject, destination;  // For `cloche image`. `subject` is also a file, or an id.
  std::optional<std::string> output, program;
  std::optional<std::string> name, sha256;
  bool as_assets = false;
};

// Fills in `arguments`, or throws InvalidRequest. Returns the text to print instead of running
// anything, as for --help.
std::optional<std::string> parse_arguments(std::vector<std::string> words, Arguments& arguments);

}  // namespace cloche::cli
