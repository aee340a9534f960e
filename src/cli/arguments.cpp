#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "base/error.h"

namespace cloche::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  cloche run 'print(6 * 7)'
  cloche run script.js -- first second
  cloche batch jobs.jsonl -o results.jsonl
  cloche serve
  cloche doctor

`cloche COMMAND --help` tells more.)";

constexpr const char* kRunAbout = R"(Run code, each source in a fresh sandbox

A SOURCE is a file, `-` for stdin, or code. A file's language comes from its extension or its
shebang. Piped input becomes the code's stdin. If CLOCHE_URL is set, that server runs it.)";

constexpr const char* kRunExamples = R"(Examples:
  cloche run 'print(6 * 7)'
  cloche run -l js -c 'console.log(process.version)'
  sort names.txt | cloche run count.sh -- --top 3
  cloche run plot.py --upload sales.csv --download '*.png:charts'
  cloche run plot.py --displays charts
  cloche run -p polars -p 'rich>=13' report.py
  cloche run --allow-domain api.github.com fetch.py
  cloche run --expose 8000 -t 600 -l sh -c 'python3 -m http.server'
  cloche run -t 5 -m 256 --limit cpu_seconds=2 --json solution.py
  cloche run -j 4 tests/*.py

Exit status: the code's own (of several, the first that is not 0); 124 at a time limit; 137 when
out of memory; 2 for bad usage; 125 if the sandbox failed; 130 after Ctrl-C.)";

constexpr const char* kShellAbout = R"(Open a terminal in a new sandbox, or in a session

It runs a login shell, or the program after --. If CLOCHE_URL is set, that server has the sandbox.)";

constexpr const char* kShellExamples = R"(Examples:
  cloche shell
  cloche shell --root --network --image docker://debian:13
  cloche shell --root --network --commit tools
  cloche shell --upload notes.md -- nano notes.md

Exit status: the program's own; 2 for bad usage; 125 if the sandbox failed.)";

constexpr const char* kBatchAbout = R"text(Run each line of a JSON Lines file in a fresh sandbox

A line is a request, such as {"code": "print(input())", "stdin": "hi"}. With "cases": ["a", "b"]
in place of "stdin", it runs once for each. With "tests", it is judged. Results come one to a line,
in order. The options set what a line does not. If CLOCHE_URL is set, that server runs them.)text";

constexpr const char* kBatchExamples = R"(Examples:
  cloche batch jobs.jsonl -o results.jsonl       after an interruption, run it again
  cloche batch inputs.jsonl --program solution.py -t 2
  zcat jobs.jsonl.gz | cloche batch - | jq .ok

Exit status: 0 if every line has a result, whatever its code did; 1 if some have an error instead;
2 for bad usage; 125 if the batch had to stop; 130 after Ctrl-C.)";

constexpr const char* kServeExamples = R"(Examples:
  cloche serve                             makes an API key, and says where it is
  cloche serve --listen unix:/run/cloche.sock --pool 8
  cloche serve --listen 0.0.0.0:8092 --tls-cert server.pem --tls-key server.key

Keys, quotas, ceilings and the audit log are settings: see docs/service.md. Audit lines go to
stdout. SIGHUP reloads the keys, quotas and ceilings. SIGTERM or Ctrl-C lets runs finish and saves
detached sessions; a second one cancels the runs.)";

constexpr const char* kPsAbout = R"(List sessions and runs

It lists your own on the server at CLOCHE_URL, or everyone's if your key has `admin = true`. Without
that variable, it lists the sessions that are saved on this host.)";

constexpr const char* kPrefetchExamples = R"(Examples:
  cloche prefetch                  the default image, and a snapshot for each language
  cloche prefetch -l py -m 2048    just what `cloche run -m 2048 script.py` needs
  cloche prefetch -l py -p polars  the same for `cloche run -p polars script.py`)";

constexpr const char* kCacheExamples = R"(Examples:
  cloche cache list
  cloche cache prune          snapshots, and whatever is damaged or over the size cap
  cloche cache prune --all    images and packages too, which take long to make again)";

constexpr const char* kImageExamples = R"(Examples:
  cloche image build science.toml             then: cloche run --image science ...
  cloche image export science science.tar     prints the file's SHA-256
  cloche image pull https://example.com/science.tar --sha256 HASH
  cloche image pull docker://python:3.12-slim --name slim
  docker save my-app > my-app.tar && cloche image import my-app.tar)";

constexpr const char* kDataGroup = "Environment and files (repeatable)";
constexpr const char* kNetworkGroup = "Network (off by default)";
constexpr const char* kImageHelp =
    "A name from `cloche image list`, a recipe file, or docker://NAME";

class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(32); }
  std::string make_usage(const CLI::App* app, std::string name) const override {
    if (app->get_name() != "run") return Formatter::make_usage(app, std::move(name));
    return "Usage: cloche run [SOURCE...] [OPTIONS] [-- ARG...]\n";
  }
  std::string make_subcommand(const CLI::App* app) const override {
    std::string name = app->get_name();
    name.resize(12, ' ');
    return cat("  ", name, split(app->get_description(), '\n')[0], '\n');
  }
};

// CLI11 would take "[a,b]" for a list and "{}" for none, so values never pass through its vectors.
class Options {
 public:
  Options(CLI::App* command, std::string group) : command_(command), group_(std::move(group)) {}

  void each(const char* names, const char* value, const char* help,
            const std::function<void(const std::string&)>& take) const {
    const auto on_values = [take](const CLI::results_t& values) {
      for (const auto& text : values) take(text);
      return true;
    };
    command_->add_option(names, on_values, help)
        ->type_name(value)
        ->group(group_)
        ->trigger_on_parse();
  }
  void add(const char* names, const char* value, const char* help,
           std::optional<std::string>& into) const {
    each(names, value, help, [&into](const std::string& text) { into = text; });
  }
  void add(const char* names, const char* value, const char* help,
           std::vector<std::string>& into) const {
    each(names, value, help, [&into](const std::string& text) { into.push_back(text); });
  }
  void flag(const char* names, const char* help, bool& into) const {
    command_->add_flag(names, into, help)->group(group_);
  }

 private:
  CLI::App* command_;
  std::string group_;
};

CLI::App* add_command(CLI::App* parent, const char* name, const char* about, Verb verb,
                      Arguments& arguments) {
  return parent->add_subcommand(name, about)->callback([&arguments, verb] {
    arguments.verb = verb;
  });
}

void add_size(const Options& options, Arguments& arguments) {
  options.add("-m,--memory", "MB", "Memory for the code (default 512)", arguments.memory);
  options.add("--cpus", "N", "CPUs; fractions are allowed (default 1)", arguments.cpus);
  options.add("--disk", "MB", "Space for all that the code writes (default 1024)", arguments.disk);
}

void add_packages(const Options& options, Arguments& arguments) {
  options.add("-p,--package", "SPEC", "From npm for JavaScript, else from PyPI; repeatable",
              arguments.packages);
  options.add("-r,--requirements", "FILE", "Those of a requirements.txt or a package.json",
              arguments.requirements);
  options.flag("--no-validation", "Allow packages that are not popular", arguments.no_validation);
}

void add_network(CLI::App* command, Arguments& arguments) {
  const Options network(command, kNetworkGroup);
  network.flag("--network", "Allow the public internet", arguments.network);
  network.add("--allow-domain", "NAME[:PORT]", "Allow only such names, or *.NAME; repeatable",
              arguments.allowed_domains);
  network.flag("--registries", "Let pip, uv, npm and apt fetch packages", arguments.registries);
  network.add("--secret", "NAME@HOST", "Let the code send $NAME to HOST, unseen; repeatable",
              arguments.secrets);
}

void add_ports(CLI::App* command, Arguments& arguments) {
  Options(command, kNetworkGroup)
      .add("--expose", "PORT[:EXTERNAL][/udp]", "Reach the code on 127.0.0.1; repeatable",
           arguments.exposed);
}

void add_request(CLI::App* command, Arguments& arguments,
                 const char* timeout_help = "Time for the code alone (default 30)") {
  const Options data(command, kDataGroup);
  data.add("-e,--env", "NAME=VALUE", "Set a variable", arguments.env);
  data.add("--env-file", "FILE", "Set variables from NAME=VALUE lines", arguments.env_files);
  data.add("--upload", "LOCAL[:GUEST]", "Copy a file or folder in first", arguments.uploads);

  add_packages(Options(command, "Packages"), arguments);

  add_network(command, arguments);

  const Options limits(command, "Limits");
  limits.add("-t,--timeout", "SECONDS", timeout_help, arguments.timeout);
  add_size(limits, arguments);
  limits.add("--max-processes", "N", "Processes and threads (default 256)",
             arguments.max_processes);
  limits.add(
      "--limit", "NAME=N",
      "open_files, file_mb, stack_mb, swap_mb,\ncpu_seconds, disk_read_mb_s, disk_write_mb_s,\n"
      "connections, max_stdout or max_stderr;\nrepeatable",
      arguments.limits);

  const Options sandbox(command, "Sandbox");
  sandbox.add("--image", "IMAGE", kImageHelp, arguments.image);
  sandbox.flag("--root", "Run as root, on a writable system", arguments.root);
  sandbox.add("--user", "USER[:GROUP]", "With --root, run as this user", arguments.user);
  sandbox.add("--cwd", "FOLDER", "The working folder (default: the image's, or the home)",
              arguments.cwd);
  sandbox.add("--backend", "NAME", "auto (default), qemu, firecracker, gvisor or container",
              arguments.backend);
  sandbox.add("--require", "LAYER,...",
              "Refuse to run without these: vm, kvm, gvisor,\n"
              "namespaces, seccomp, cgroup, unprivileged, lsm",
              arguments.require);
  sandbox.flag("--cold", "Boot the sandbox, using no snapshot", arguments.cold);
}

// Sources are the arguments that CLI11 leaves over. `taken` counts those already added, which keeps
// them in order with the -c options.
void take_sources(const CLI::App* run, size_t& taken, Arguments& arguments) {
  const auto words = run->remaining();
  for (; taken < words.size(); ++taken) {
    const std::string& word = words[taken];
    if (word.size() > 1 && word[0] == '-') {
      fail(Fault::InvalidRequest, "unknown option ", quote(word),
           "; see `cloche run --help`, and put the code's own arguments after --");
    }
    arguments.sources.push_back({word, false});
  }
}

CLI::App* add_run(CLI::App& app, Arguments& arguments, size_t& taken) {
  auto* run = add_command(&app, "run", kRunAbout, Verb::Run, arguments);
  run->footer(kRunExamples)->allow_extras();
  const Options general(run, "Options");
  general.each("-c,--code", "CODE", "Code to run; repeatable", [&, run](const std::string& code) {
    take_sources(run, taken, arguments);
    arguments.sources.push_back({code, true});
  });
  general.add("-l,--language", "NAME",
              "python (default), javascript, typescript, shell, c, cpp, java, go or rust",
              arguments.language);
  general.add("-j,--jobs", "N", "Sources to run at once (default: what fits, up to 10)",
              arguments.jobs);
  general.add("--displays", "FOLDER", "Save the plots and tables that the code shows",
              arguments.displays);
  general.flag("--json", "Print the result as JSON, in place of the output", arguments.json);
  general.flag("-q,--quiet", "Print no progress", arguments.quiet);

  add_request(run, arguments);
  Options(run, kDataGroup)
      .add("--download", "GUEST[:LOCAL]", "Copy a file, folder or glob out afterwards",
           arguments.downloads);
  add_ports(run, arguments);
  return run;
}

void add_shell(CLI::App& app, Arguments& arguments) {
  auto* shell = add_command(&app, "shell", kShellAbout, Verb::Shell, arguments);
  const Options options(shell->footer(kShellExamples), "Options");
  options.add("--session", "ID", "Enter this session, from `cloche ps`", arguments.session);
  options.add("--commit", "NAME", "After an exit with 0, keep the system as an image",
              arguments.commit);
  options.add("-l,--language", "NAME", "Whose registry --package uses (default python)",
              arguments.language);
  options.flag("-q,--quiet", "Print no progress", arguments.quiet);
  add_request(shell, arguments, "Time for the whole shell (default: no limit)");
  add_ports(shell, arguments);
}

void add_batch(CLI::App& app, Arguments& arguments) {
  auto* batch = add_command(&app, "batch", kBatchAbout, Verb::Batch, arguments);
  batch->add_option("FILE", arguments.subject, "JSON Lines, or - for stdin")
      ->type_name("")
      ->required();
  const Options options(batch->footer(kBatchExamples), "Options");
  options.add("-o,--output", "FILE", "Write the results there, going on from any that it has",
              arguments.output);
  options.add("--program", "FILE", "The code for lines that have none", arguments.program);
  options.add("-l,--language", "NAME", "For lines that name none (default python)",
              arguments.language);
  options.add("-j,--jobs", "N", "Runs at once (default: what fits; on a server, 10)",
              arguments.jobs);
  options.flag("-q,--quiet", "Print no progress and no summary", arguments.quiet);
  add_request(batch, arguments);
}

void add_serve(CLI::App& app, Arguments& arguments) {
  auto* serve =
      add_command(&app, "serve", "Run code for others, over HTTP", Verb::Serve, arguments);
  const Options options(serve->footer(kServeExamples), "Options");
  options.add("--listen", "ADDRESS", "HOST:PORT or unix:PATH (default 127.0.0.1:8092)",
              arguments.listen);
  options.add("--pool", "N",
              "Warm sandboxes for each configuration (default: the CPUs, from 2 to 16)",
              arguments.pool);
  options.add("--capacity", "N", "CPUs for runs (default: all)", arguments.capacity);
  options.add("--tls-cert", "FILE", "Serve HTTPS with this PEM certificate", arguments.tls_cert);
  options.add("--tls-key", "FILE", "Its key, if that is in another file", arguments.tls_key);
  options.add("--tls-client-ca", "FILE", "Admit clients whose certificate this CA signed",
              arguments.tls_client_ca);
  options.flag("--no-auth", "Admit anyone on loopback, as behind a sidecar", arguments.no_auth);
  options.flag("-q,--quiet", "Print no progress", arguments.quiet);
  // For the SDK: print the address or the error as JSON, and end with the parent or with stdin.
  Options(serve, "").flag("--private", "", arguments.is_private);
}

void add_work(CLI::App& app, Arguments& arguments) {
  auto* ps = add_command(&app, "ps", kPsAbout, Verb::Ps, arguments);
  ps->footer("Example:\n  cloche ps --json | jq -r '.[] | select(.key == \"demo\") | .id'");
  Options(ps, "Options").flag("--json", "Print the list as JSON", arguments.json);
  auto* kill =
      add_command(&app, "kill", "Cancel a run, or end a session for good", Verb::Kill, arguments);
  kill->footer("Example:\n  cloche kill 3f9c1e0a5b7d42c8a6e1f0b9d4c27a35");
  kill->add_option("ID", arguments.subject, "From `cloche ps`")->type_name("")->required();
  auto* network =
      add_command(&app, "network", "Replace a session's network policy", Verb::Network, arguments);
  network->footer(
      "With no option, it turns the network off.\n\nExample:\n  cloche network $ID --registries");
  network->add_option("ID", arguments.subject, "From `cloche ps`")->type_name("")->required();
  add_network(network, arguments);
  auto* url =
      add_command(&app, "url", "Print a signed URL for a session's port", Verb::Url, arguments);
  url->footer("Example:\n  cloche url $ID 8000 --expires-in 600");
  url->add_option("ID", arguments.subject, "From `cloche ps`")->type_name("")->required();
  url->add_option("PORT", arguments.port, "The port in the sandbox")->type_name("")->required();
  Options(url, "Options")
      .add("--expires-in", "SECONDS", "Its life (default 3600)", arguments.expires_in);
}

void add_doctor(CLI::App& app, Arguments& arguments) {
  auto* doctor = add_command(&app, "doctor", "Show what this host offers, and how to get the rest",
                             Verb::Doctor, arguments);
  doctor->footer("Example:\n  cloche doctor --json | jq .ready\n\nExit status: 0 if code can run.");
  Options(doctor, "Options").flag("--json", "Print the report as JSON", arguments.json);
}

void add_prefetch(CLI::App& app, Arguments& arguments) {
  auto* prefetch = add_command(&app, "prefetch", "Make all that a run needs, ahead of time",
                               Verb::Prefetch, arguments);
  const Options options(prefetch->footer(kPrefetchExamples), "Options");
  options.add("-l,--language", "NAME", "Only this language", arguments.language);
  add_size(options, arguments);
  options.add("--image", "IMAGE", kImageHelp, arguments.image);
  options.flag("--root", "For runs that have root", arguments.root);
  add_packages(options, arguments);
  options.add("--arch", "NAME", "Download the image for such hosts (needs CLOCHE_ASSET_URL)",
              arguments.arch);
  options.flag("-q,--quiet", "Print no progress", arguments.quiet);
}

void add_cache(CLI::App& app, Arguments& arguments) {
  auto* cache = app.add_subcommand("cache", "List or remove cached images, packages and snapshots");
  cache->footer(kCacheExamples)->require_subcommand(1);
  auto* list = add_command(cache, "list", "Show what is cached", Verb::CacheList, arguments);
  Options(list, "Options").flag("--json", "Print the list as JSON", arguments.json);
  auto* prune = add_command(cache, "prune", "Remove snapshots that are not in use",
                            Verb::CachePrune, arguments);
  Options(prune, "Options").flag("--all", "Remove images and packages too", arguments.all);
}

void add_image(CLI::App& app, Arguments& arguments) {
  auto* image = app.add_subcommand("image", "Build, keep and share images");
  image->footer(kImageExamples)->require_subcommand(1);
  const auto add = [&](const char* name, const char* about, Verb verb, const char* subject) {
    auto* command = add_command(image, name, about, verb, arguments);
    command->add_option(subject, arguments.subject)->type_name("")->required();
    Options(command, "Options").flag("-q,--quiet", "Print no progress", arguments.quiet);
    return command;
  };
  auto* list = add_command(image, "list", "Show the images", Verb::ImageList, arguments);
  Options(list, "Options").flag("--json", "Print the list as JSON", arguments.json);
  auto* build = add("build", "Build a recipe, and keep its image", Verb::ImageBuild, "RECIPE");
  auto* import_command = add("import", "Keep an exported image, or an OCI or `docker save` archive",
                             Verb::ImageImport, "FILE");
  auto* pull = add("pull", "Pull docker://NAME, or download such a file", Verb::ImagePull, "URL");
  Options(pull, "Options")
      .add("--sha256", "HASH", "A file's SHA-256 (required for one)", arguments.sha256);
  for (auto* command : {build, import_command, pull})
    Options(command, "Options")
        .add("--name", "NAME", "Default: the file's name, or docker://NAME", arguments.name);
  auto* export_command = add("export", "Write an image to a file", Verb::ImageExport, "IMAGE");
  export_command->add_option("PATH", arguments.destination)->type_name("")->required();
  Options(export_command, "Options")
      .flag("--assets", "Write the default image to a folder, for CLOCHE_ASSET_URL",
            arguments.as_assets);
  add("remove", "Remove an image", Verb::ImageRemove, "IMAGE");
}

}  // namespace

std::optional<std::string> parse_arguments(std::vector<std::string> words, Arguments& arguments) {
  CLI::App app("Run untrusted code in a fresh sandbox", "cloche");
  app.formatter(std::make_shared<HelpFormatter>())->footer(kExamples)->require_subcommand(0, 1);
  app.set_version_flag("--version", "cloche " CLOCHE_VERSION);
  size_t taken = 0;
  const auto* run = add_run(app, arguments, taken);
  add_shell(app, arguments);
  add_batch(app, arguments);
  add_serve(app, arguments);
  add_work(app, arguments);
  app.add_subcommand("mcp", "Give an MCP client a sandbox, over stdio");
  add_doctor(app, arguments);
  add_prefetch(app, arguments);
  add_image(app, arguments);
  add_cache(app, arguments);

  const std::string command = words.empty() ? "" : words[0];
  if (command == "mcp") {  // It reads its own options.
    arguments.verb = Verb::Mcp;
    arguments.program_args.assign(words.begin() + 1, words.end());
    return std::nullopt;
  }
  if (const auto mark = std::ranges::find(words, "--");
      mark != words.end() && (command == "run" || command == "shell")) {
    arguments.program_args.assign(mark + 1, words.end());
    words.erase(mark, words.end());
  }
  // Set before parsing, so that an error in an earlier argument is printed as JSON too.
  arguments.json = std::ranges::count(words, command == "serve" ? "--private" : "--json") > 0;
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    return std::string(trim(app.help()));
  } catch (const CLI::CallForVersion& version) {
    return version.what();
  } catch (const CLI::ParseError& error) {
    const bool is_known = !app.get_subcommands().empty();
    fail(Fault::InvalidRequest,
         is_known ? printable(error.what()) : "unknown command " + quote(command), "; see `cloche ",
         is_known ? printable(command) + ' ' : "", "--help`");
  }
  if (app.get_subcommands().empty()) {
    fail(Fault::InvalidRequest, "no command; try `cloche run 'print(6 * 7)'`, or `cloche --help`");
  }
  take_sources(run, taken, arguments);
  return std::nullopt;
}

}  // namespace cloche::cli
