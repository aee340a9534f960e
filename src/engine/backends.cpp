#include "engine/backends.h"

#include "backend/container/container.h"
#include "backend/firecracker/firecracker.h"
#include "backend/gvisor/gvisor.h"
#include "backend/qemu/qemu.h"
#include "base/process.h"
#include "engine/capability_check.h"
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
  if (name == "gvisor") return backend::gvisor::open(host, config.runsc);
  return backend::container::open(host);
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

Backend* Backends::installed(std::string_view name) const {
  const auto* found = std::get_if<0>(&slots_.at(name));
  return found != nullptr ? found->get() : nullptr;
}

std::optional<Error> Backends::objection(std::string_view name, const Request& request) const {
  const Backend* backend = installed(name);
  if (backend == nullptr) return std::get<Error>(slots_.at(name));
  return objection_to(request, *backend, config_);
}

// `auto` takes the first that can serve the request: a VM with KVM, gVisor, an emulated VM. If none
// can, it names the one whose refusal is of most use.
std::string_view Backends::name_for(const Request& request) const {
  const std::string& asked = request.backend.empty() ? config_.backend : request.backend;
  if (asked != kAutoBackend) return asked;
  const auto serves_with = [&](std::string_view name, Layer layer) {
    const Backend* backend = installed(name);
    return backend != nullptr && backend->isolation().has(layer) && !objection(name, request);
  };
  if (serves_with("firecracker", Layer::Kvm)) return "firecracker";
  if (serves_with("qemu", Layer::Kvm)) return "qemu";
  // Even with allow_unlimited, a VM that holds the limits goes before a gVisor that does not.
  if (serves_with("gvisor", installed("qemu") != nullptr ? Layer::Cgroup : Layer::Gvisor))
    return "gvisor";
  const auto wants_gvisor = [](const std::vector<Layer>& required) {
    return std::ranges::count(required, Layer::Gvisor) > 0;
  };
  return wants_gvisor(request.require) || wants_gvisor(config_.require) ? "gvisor" : "qemu";
}

Backend* Backends::find(const Request& request) const { return installed(name_for(request)); }

Backend& Backends::choose(const Request& request) const {
  const std::string_view name = name_for(request);
  if (const auto error = objection(name, request)) throw Error(*error);
  return *installed(name);
}

bool Backends::falls_back_to_emulation() const {
  const Backend* usual = find(Request());
  return config_.backend == kAutoBackend && usual != nullptr &&
         usual->isolation().gap_in(Layer::Kvm) &&
         std::ranges::count(config_.require, Layer::Vm) == 0;
}

std::string Backends::reason_for_default() const {
  if (config_.backend != kAutoBackend) return "the setting `backend` names it";
  const Request usual;
  const Backend* chosen = find(usual);
  if (chosen != nullptr && chosen->isolation().has(Layer::Kvm)) return "this host has KVM";
  const Backend* qemu = installed("qemu");
  const auto no_kvm = qemu != nullptr ? qemu->isolation().gap_in(Layer::Kvm) : std::nullopt;
  if (name_for(usual) == "gvisor") {
    if (std::ranges::count(config_.require, Layer::Gvisor) > 0)
      return "the setting `require` has gvisor";
    if (!no_kvm) return "no VMM that can use KVM is installed";
    return cat("there is no KVM for a VM: ", no_kvm->cause, "; for a VM, ", no_kvm->remedy);
  }
  const Backend* gvisor = installed("gvisor");
  const auto no_cgroup = gvisor != nullptr && !gvisor->obstacle() && falls_back_to_emulation()
                             ? gvisor->isolation().gap_in(Layer::Cgroup)
                             : std::nullopt;
  const std::string lead = "there is no KVM, and gVisor cannot be used: ";
  if (no_cgroup)
    return cat(lead, "it could not hold the limits, as ", no_cgroup->cause, "; ",
               no_cgroup->remedy);
  const auto error = objection("gvisor", usual);
  return lead + (error ? error->what() : "");
}

Task<Backend*> Backends::settle(const Request& request, const image::Entry& image) const {
  for (Backend* tried = nullptr; tried != &choose(request);) {
    tried = &choose(request);
    co_await tried->settle(image);
  }
  co_return &choose(request);
}

}  // namespace cloche
