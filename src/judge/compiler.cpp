#include "judge/compiler.h"

namespace cloche {
namespace {

constexpr uint64_t kLargestProgram = 64 * kMiB;
constexpr double kMostMessageBytes = 16 * kKiB;

class ProgramCollector : public Streams, wire::ArchiveVisitor {
 public:
  std::optional<std::string> program;

 private:
  wire::ArchiveVisitor& downloads() override { return *this; }
  void begin(const wire::Entry& entry) override {
    if (entry.size > kLargestProgram)
      throw DownloadLimitError("", cat("the program is over ", kLargestProgram / kMiB, " MB"));
    bytes_.clear();
  }
  void content(std::string_view bytes) override { bytes_ += bytes; }
  void end() override { program = std::exchange(bytes_, {}); }

  std::string bytes_;
};

}  // namespace

std::string Compiled::messages() const {
  std::string text = result.err.bytes() + result.reason;
  if (!result.ok() || program) return text;
  for (const Warning& warning : result.warnings) text += warning.message + '\n';
  return text;
}

void Compiled::give_to(RunSpec& run) const {
  run.files.inline_files.push_back(
      {{.name = wire::kCompiledProgram, .executable = true}, program.value_or("")});
  run.exec.mode.stage = wire::Stage::Execute;
}

void check_host(const Result& result) {
  for (const Warning& warning : result.warnings) {
    if (warning.code == WarningCode::DiskFull) fail(Fault::HostFailure, warning.message);
  }
}

Task<Compiled> compile(const RunSpec& run, double timeout, const Ceilings& ceilings,
                       const RunInSandbox& run_in_sandbox) {
  RunSpec own = default_run(ceilings);
  own.sandbox.language = run.sandbox.language;
  own.sandbox.memory_mb = std::max(own.sandbox.memory_mb, run.sandbox.memory_mb);
  own.sandbox.disk_mb = std::max(own.sandbox.disk_mb, run.sandbox.disk_mb);
  own.sandbox.cwd = run.sandbox.cwd;
  own.sandbox.image = run.sandbox.image;
  own.sandbox.backend = run.sandbox.backend;
  own.sandbox.require = run.sandbox.require;
  own.sandbox.cold = run.sandbox.cold;
  own.exec = {.id = run.exec.id,
              .code = run.exec.code,
              .env_vars = run.exec.env_vars,
              .timeout = timeout,
              .limits = {.max_stderr = kMostMessageBytes},
              .mode = {.stage = wire::Stage::Compile}};
  own.files = run.files;
  own.files.downloads = {wire::kCompiledProgram};
  ProgramCollector collector;
  Compiled compiled;
  compiled.result = co_await run_in_sandbox(own, collector);
  check_host(compiled.result);
  if (compiled.result.exit_code == kCommandNotFound) {
    refuse("the image cannot compile ", name_of(run.sandbox.language),
           "; use one that can, such as the image grading");
  }
  if (compiled.result.ok()) compiled.program = std::move(collector.program);
  co_return compiled;
}

}  // namespace cloche
