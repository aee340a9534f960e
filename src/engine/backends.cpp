#include "engine/backends.h"

#include <sys/resource.h>

#include "backend/firecracker/firecracker.h"
#include "backend/hosted/hosted.h"
#include "backend/qemu/qemu.h"
#include "base/process.h"
#include "engine/policy.h"
#include "engine/sizing.h"
#include "image/builder.h"

namespace cloche {
namespace {

using backend::Backend;

// A new host lacks several packages, and one command should bring them all.
Error with_other_packages(const Error& error) {
  std::string message = error.what();
  if (error.fault() != Fault::MissingDependency || !message.ends_with('`')) return error;
  auto packages = image::Builder::missing_packages();
  if (!find_program("bwrap")) packages.emplace_back("bubblewrap");
  if (!find_program("mkfs.ext4")) packages.emplace_back("e2fsprogs");
  for (const auto& package : packages) message.insert(message.size() - 1, ' ' + package);
  return {Fault::MissingDependency, message};
}

Task<std::unique_ptr<Backend>> open_one(std::string_view name, const backend::Host& host,
                                        const Config& config) {
  const backend::Kvm::Options kvm{.is_allowed = config.kvm,
                                  .trial_time = config.kvm_trial_seconds * 1s};
  if (name == "qemu") return backend::qemu::open(host, config.qemu, kvm);
  if (name == "firecracker") return backend::firecracker::open(host, config.firecracker, kvm);
  if (name == "gvisor") return backend::hosted::open_gvisor(host, config.runsc);
  return backend::hosted::open_container(host);
}

}  // namespace

Task<> Backends::open() {
  for (const std::string_view name : kBackendNames) {
    try {
      auto opened = co_await open_one(name, host_, config_);
      slots_.emplace(name, std::move(opened));
    } catch (const Error& error) {
      slots_.emplace(name, with_other_packages(error));
    }
  }
}

// `auto` is always a VM.
std::string_view Backends::name_for(const Request& request) const {
  const std::string& asked = request.backend.empty() ? config_.backend : request.backend;
  if (asked != kAutoBackend) return asked;
  const auto* best = std::get_if<0>(&slots_.at("firecracker"));
  const bool will_do =
      best != nullptr && !(*best)->obstacle() && request.cpus <= backend::firecracker::kMostCpus;
  return will_do ? "firecracker" : "qemu";
}

Backend* Backends::find(const Request& request) const {
  const auto* found = std::get_if<0>(&slots_.at(name_for(request)));
  return found != nullptr ? found->get() : nullptr;
}

Backend& Backends::choose(const Request& request) const {
  const std::string_view name = name_for(request);
  Backend* chosen = find(request);
  if (chosen == nullptr) throw Error(std::get<Error>(slots_.at(name)));
  if (const auto gap = chosen->obstacle()) {
    fail(Fault::IsolationUnavailable, "the ", name, " backend needs the layer ",
         name_of(gap->layer), ", but ", gap->cause, "; ", gap->remedy);
  }
  if (name == "firecracker" && request.cpus > backend::firecracker::kMostCpus) {
    refuse("cpus is ", request.cpus, ", and the firecracker backend has at most ",
           backend::firecracker::kMostCpus, "; choose qemu");
  }
  if (!chosen->is_vm()) check_hosted(request, *chosen);
  auto required = request.require;
  std::ranges::copy(config_.require, std::back_inserter(required));
  enforce(chosen->isolation(), required, config_.allow_unjailed);
  return *chosen;
}

void Backends::check_hosted(const Request& request, const Backend& backend) const {
  if (request.limits.disk_read_mb_s) require_vm(backend, "the limit disk_read_mb_s");
  if (request.limits.disk_write_mb_s) require_vm(backend, "the limit disk_write_mb_s");
  if (request.network.goes_out())
    require_vm(backend, "an outgoing network (allow_network, allowed_domains)");
  const Isolation isolation = backend.isolation();
  if (const auto gap = isolation.gap_in(Layer::Cgroup); gap && !config_.allow_unlimited) {
    fail(Fault::IsolationUnavailable, "the ", isolation.backend,
         " backend cannot enforce memory_mb and cpus, as ", gap->cause, "; ", gap->remedy,
         ", or set allow_unlimited to accept that");
  }
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  if (const uint32_t wanted = limits_of(request).open_files;
      !isolation.has(Layer::Gvisor) && wanted > files.rlim_max) {
    refuse("the limit open_files is ", wanted,
           ", and a container can have no more than Cloche's own ", files.rlim_max,
           "; lower it, or raise `ulimit -Hn`");
  }
}

Task<Backend*> Backends::settle(const Request& request, const image::Entry& image) const {
  for (Backend* tried = nullptr; tried != &choose(request);) {
    tried = &choose(request);
    co_await tried->settle(image);
  }
  co_return &choose(request);
}

void require_vm(const Backend& backend, std::string_view feature) {
  if (backend.is_vm()) return;
  refuse(feature, " needs a VM, which the ", backend.isolation().backend,
         " backend is not; choose qemu or firecracker");
}

}  // namespace cloche
