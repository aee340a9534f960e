#include "image/toolbox.h"

#include <boost/json/serialize.hpp>

#include "base/hash.h"
#include "image/chore.h"
#include "jail/system_calls.h"

namespace cloche::image {
namespace {

constexpr Duration kLongestErrand = 60min;
constexpr const char* kLauncher = R"sh(
umask 022 && work=$1 && shift && mkdir "$work/tools" || exit
for archive; do tar -C "$work/tools" --no-same-owner -xf "$archive" || exit; done
exec "$work/tools/python" -c \
  'import runpy, sys; sys.path.insert(0, sys.argv[1]); runpy.run_module("installer")' "$work"
)sh";

// How much an installer will write is not known beforehand, so it may have what nobody was
// promised.
Task<> guard_disk(const Store& cache) {
  constexpr uint64_t kLeastRoom = 64 * kMiB;
  while (cache.spare_bytes() >= kLeastRoom) co_await sleep_for(20ms);
  fail(Fault::HostFailure,
       "the cache's disk has no room for the installer's files; make room on it");
}

bool is_installer(const Asset& asset) { return asset.name.starts_with("installer/"); }

}  // namespace

std::string Toolbox::version() const {
  std::string code;
  for (const Asset& asset : assets_.files) {
    if (is_installer(asset)) code += asset.content;
  }
  return digest_of(code);
}

void Toolbox::set_out(const fs::path& folder) const {
  for (const Asset& asset : assets_.files) {
    if (!is_installer(asset)) continue;
    fs::create_directories((folder / asset.name).parent_path());
    write_file(folder / asset.name, asset.content);
  }
}

Task<Fd> Toolbox::run(const Errand& errand, Progress progress) {
  co_await jail_.settle();
  if (const auto gap = jail_.isolation().gap_in(Layer::Namespaces)) {
    fail(Fault::MissingDependency, "installers run only in namespaces, and ", gap->cause, "; ",
         gap->remedy);
  }
  const Entry tools = co_await library_.obtain("default");
  const Workspace work = library_.cache().workspace();
  Fd output = library_.cache().unnamed_file();
  const Pipe answers = make_pipe();

  Chore chore;
  chore.plan.argv = {"/bin/sh", "-c",        kLauncher,
                     "sh",      work.path(), path_of(chore.grant(tools.file("python.tar")))};
  if (errand.task == "npm") chore.plan.argv.push_back(path_of(chore.grant(tools.file("node.tar"))));
  chore.plan.epilogue = {"/bin/rm", "-rf", "--one-file-system", work.path()};
  if (errand.budget) chore.plan.cgroups = jail_.cgroups_for(*errand.budget);
  write_file(work.path() / "filter", jail::compile_system_call_filter());
  boost::json::object job;
  job["task"] = errand.task;
  job["bubblewrap"] = require_program("bwrap", "bubblewrap").native();
  job["identity"] = boost::json::array(jail_.identity().begin(), jail_.identity().end());
  job["answers"] = chore.grant(answers.read.get());
  job["output"] = chore.grant(output.get());
  if (errand.archive >= 0) job["archive"] = path_of(chore.grant(errand.archive));
  if (errand.inventory >= 0) job["inventory"] = chore.grant(errand.inventory);
  job["subjects"] = boost::json::array(errand.subjects.begin(), errand.subjects.end());
  job["probe"] = to_utf8(errand.probe);
  job["extra_ca"] = to_utf8(errand.extra_ca);
  job["largest_mb"] = errand.largest_mb;
  job["lacks_avx2"] = errand.lacks_avx2;
  write_file(work.path() / "job.json", boost::json::serialize(job));
  set_out(work.path());

  std::string refusal;
  chore.on_line = [&](std::string line) -> Task<> {
    if (line.starts_with("!!")) refusal = printable(line.substr(2), 2 * kKiB);
    if (line != "??known" && line != "??run") co_return;
    auto question = line == "??run" ? errand.run_in_vm(work.path())
                                    : errand.is_known(read_file(work.path() / "resolution"));
    const bool is_so = co_await std::move(question);
    write_all(answers.write.get(), is_so ? "yes" : "no", "to the installer");
  };
  std::optional<std::string> log;
  auto working =
      either(assign(log, failure_of(chore, helper_, progress)), guard_disk(library_.cache()));
  const bool in_time = co_await within(kLongestErrand, std::move(working));
  if (!in_time) {
    fail(errand.fault, "the installer did not end in ", kLongestErrand / 1min,
         " minutes; check the network, or name fewer packages");
  }
  if (!log) co_return output;
  if (!refusal.empty()) fail(errand.fault, refusal);
  fail(Fault::HostFailure, "the installer failed: ", printable(split(trim(*log), '\n').back()),
       "; check that the cache's disk has room, and is not mounted noexec");
}

}  // namespace cloche::image
