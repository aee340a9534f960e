#include "packages/installer.h"

#include <sys/mman.h>

#include <boost/json/serialize.hpp>

#include "base/hash.h"
#include "jail/system_calls.h"
#include "store/host_command.h"

namespace cloche {
namespace {

constexpr Duration kLongestJob = 60min;
constexpr const char* kLauncher = R"sh(
umask 022 && work=$1 && shift && mkdir "$work/tools" || exit
for archive; do tar -C "$work/tools" --no-same-owner -xf "$archive" || exit; done
exec "$work/tools/python" -c \
  'import runpy, sys; sys.path.insert(0, sys.argv[1]); runpy.run_module("installer")' "$work"
)sh";

// An installer's disk use is not known in advance, so it may use all unreserved space.
Task<> fail_when_disk_is_full(const store::Store& cache) {
  constexpr uint64_t kLeastRoom = 64 * kMiB;
  while (cache.spare_bytes() >= kLeastRoom) co_await sleep_for(20ms);
  fail(Fault::HostFailure,
       "the cache's disk has no room for the installer's files; make room on it");
}

bool is_installer(const Asset& asset) { return asset.name.starts_with("installer/"); }

}  // namespace

std::string Installer::version() const {
  std::string code;
  for (const Asset& asset : assets_.files) {
    if (is_installer(asset)) code += asset.content;
  }
  return digest_of(code);
}

void Installer::write_sources(const fs::path& folder) const {
  for (const Asset& asset : assets_.files) {
    if (!is_installer(asset)) continue;
    fs::create_directories((folder / asset.name).parent_path());
    write_file(folder / asset.name, asset.content);
  }
}

Task<Fd> Installer::run(const InstallJob& job, Progress progress) {
  co_await jail_.probe_namespaces();
  const auto missing = jail_.isolation().find_missing(IsolationLayer::Namespaces);
  if (missing && !job.is_query) {
    fail(Fault::MissingDependency, "installers run only in namespaces, and ", missing->cause, "; ",
         missing->remedy);
  }
  const store::Entry tools = co_await library_.obtain("default");
  const store::Workspace work = library_.cache().workspace();
  Fd output = job.is_query ? Fd(check(memfd_create("answer", MFD_CLOEXEC), "make a file"))
                           : library_.cache().unnamed_file();
  const Pipe answers = make_pipe();

  store::HostCommand command;
  command.plan.argv = {"/bin/sh", "-c",        kLauncher,
                       "sh",      work.path(), path_of(command.grant(tools.file("python.tar")))};
  if (job.task == "npm")
    command.plan.argv.push_back(path_of(command.grant(tools.file("node.tar"))));
  command.plan.epilogue = {"/bin/rm", "-rf", "--one-file-system", work.path()};
  if (job.limits) command.plan.cgroups = jail_.cgroups_for(*job.limits);
  write_file(work.path() / "filter", jail::compile_system_call_filter());
  boost::json::object description;
  description["task"] = job.task;
  description["bubblewrap"] = job.is_query ? "" : require_program("bwrap", "bubblewrap").native();
  description["identity"] = boost::json::array(jail_.identity().begin(), jail_.identity().end());
  description["answers"] = command.grant(answers.read.get());
  description["output"] = command.grant(output.get());
  if (job.archive >= 0) description["archive"] = path_of(command.grant(job.archive));
  if (job.inventory >= 0) description["inventory"] = command.grant(job.inventory);
  description["subjects"] = boost::json::array(job.subjects.begin(), job.subjects.end());
  description["probe"] = to_utf8(job.probe);
  description["extra_ca"] = to_utf8(job.extra_ca);
  description["largest_mb"] = job.largest_mb;
  description["lacks_avx2"] = job.lacks_avx2;
  write_file(work.path() / "job.json", boost::json::serialize(description));
  write_sources(work.path());

  std::optional<Error> refusal;
  command.on_line = [&](std::string line) -> Task<> {
    if (line.starts_with("!!") || line.starts_with("!?"))
      refusal.emplace(line[1] == '!' ? job.fault : Fault::DownloadFailed,
                      printable(line.substr(2), 2 * kKiB));
    if (line != "??known" && line != "??run") co_return;
    auto request = line == "??run" ? job.run_in_sandbox(work.path())
                                   : job.is_known(read_file(work.path() / "resolution"));
    const bool is_yes = co_await std::move(request);
    write_all(answers.write.get(), is_yes ? "yes" : "no", "to the installer");
  };
  std::optional<std::string> log;
  auto installation = either(assign(log, run_for_error(command, helper_, progress)),
                             fail_when_disk_is_full(library_.cache()));
  const bool in_time = co_await within(kLongestJob, std::move(installation));
  if (!in_time) {
    fail(job.fault, "the installer did not end in ", kLongestJob / 1min,
         " minutes; check the network, or ask for less");
  }
  if (!log) co_return output;
  if (refusal) throw Error(*refusal);
  fail(Fault::HostFailure, "the installer failed: ", printable(split(trim(*log), '\n').back()),
       "; check that the cache's disk has room, and is not mounted noexec");
}

}  // namespace cloche
