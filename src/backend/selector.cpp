#include "backend/selector.h"

#include "backend/capability_check.h"
#include "backend/container/container.h"
#include "backend/firecracker/firecracker.h"
#include "backend/gvisor/gvisor.h"
#include "backend/qemu/qemu.h"
#include "base/process.h"
#include "image/builder.h"

namespace cloche {
namespace {

using backend::Backend;

// A new host lacks several packages, and one command should bring them all.
Error with_other_packages(const MissingProgram& error) {
  std::vector<std::string> packages = {error.packages};
  std::ranges::move(image::Builder::missing_packages(), std::back_inserter(packages));
  if (!find_program("bwrap")) packages.emplace_back("bubblewrap");
  if (!find_program("mkfs.ext4")) packages.emplace_back("e2fsprogs");
  return MissingProgram(error.name, join(packages, " "));
}

}  // namespace

Task<std::unique_ptr<Backend>> open_backend(std::string_view name, const backend::Host& host,
                                            const Config& config) {
  const backend::Kvm::Options kvm{.is_allowed = config.kvm,
                                  .trial_time = config.kvm_trial_seconds * 1s};
  if (name == "qemu") return backend::qemu::open(host, config.qemu, kvm);
  if (name == "firecracker") return backend::firecracker::open(host, config.firecracker, kvm);
  if (name == "gvisor") return backend::gvisor::open(host, config.runsc);
  if (name == "container") return backend::container::open(host);
  fail(Fault::HostFailure, "there is no code to open the backend ", name);
}

Task<> BackendSelector::open(const OpenBackend& open_one) {
  for (const std::string_view name : kBackendNames) {
    try {
      auto opened = co_await open_one(name, host_, config_);
      slots_.emplace(name, std::move(opened));
    } catch (const MissingProgram& error) {
      slots_.emplace(name, with_other_packages(error));
    } catch (const Error& error) {
      slots_.emplace(name, error);
    }
  }
}

Backend* BackendSelector::installed(std::string_view name) const {
  const auto* found = std::get_if<0>(&slots_.at(name));
  return found != nullptr ? found->get() : nullptr;
}

std::optional<Error> BackendSelector::refusal(std::string_view name,
                                              const SandboxSpec& spec) const {
  const Backend* backend = installed(name);
  if (backend == nullptr) return std::get<Error>(slots_.at(name));
  return refusal_by(spec, *backend, config_);
}

// `auto` takes the first backend that can serve the spec: a VM with KVM, gVisor, an emulated VM. If
// none can, this names the backend whose refusal tells the user most.
std::string_view BackendSelector::name_for(const SandboxSpec& spec) const {
  const std::string& asked = spec.backend.empty() ? config_.backend : spec.backend;
  if (asked != kAutoBackend) return asked;
  const auto serves_with = [&](std::string_view name, IsolationLayer layer) {
    const Backend* backend = installed(name);
    return backend != nullptr && backend->isolation().has(layer) && !refusal(name, spec);
  };
  if (serves_with("firecracker", IsolationLayer::Kvm)) return "firecracker";
  if (serves_with("qemu", IsolationLayer::Kvm)) return "qemu";
  // Even with allow_unlimited, a VM that holds the limits goes before a gVisor that does not.
  if (serves_with("gvisor",
                  installed("qemu") != nullptr ? IsolationLayer::Cgroup : IsolationLayer::Gvisor))
    return "gvisor";
  const auto wants_gvisor = [](const std::vector<IsolationLayer>& required) {
    return std::ranges::count(required, IsolationLayer::Gvisor) > 0;
  };
  return wants_gvisor(spec.require) || wants_gvisor(config_.require) ? "gvisor" : "qemu";
}

Backend* BackendSelector::find(const SandboxSpec& spec) const { return installed(name_for(spec)); }

Backend& BackendSelector::choose(const SandboxSpec& spec) const {
  const std::string_view name = name_for(spec);
  if (const auto error = refusal(name, spec)) throw Error(*error);
  return *installed(name);
}

bool BackendSelector::falls_back_to_emulation() const {
  const Backend* usual = find(SandboxSpec());
  return config_.backend == kAutoBackend && usual != nullptr &&
         usual->isolation().find_missing(IsolationLayer::Kvm) &&
         std::ranges::count(config_.require, IsolationLayer::Vm) == 0;
}

std::string BackendSelector::reason_for_default() const {
  if (config_.backend != kAutoBackend) return "the setting `backend` names it";
  const SandboxSpec usual;
  const Backend* chosen = find(usual);
  if (chosen != nullptr && chosen->isolation().has(IsolationLayer::Kvm)) return "this host has KVM";
  const Backend* qemu = installed("qemu");
  const auto no_kvm =
      qemu != nullptr ? qemu->isolation().find_missing(IsolationLayer::Kvm) : std::nullopt;
  if (name_for(usual) == "gvisor") {
    if (std::ranges::count(config_.require, IsolationLayer::Gvisor) > 0)
      return "the setting `require` has gvisor";
    if (!no_kvm) return "no VMM that can use KVM is installed";
    return cat("there is no KVM for a VM: ", no_kvm->cause, "; for a VM, ", no_kvm->remedy);
  }
  const Backend* gvisor = installed("gvisor");
  const auto no_cgroup = gvisor != nullptr && !gvisor->obstacle() && falls_back_to_emulation()
                             ? gvisor->isolation().find_missing(IsolationLayer::Cgroup)
                             : std::nullopt;
  const std::string lead = "there is no KVM, and gVisor cannot be used: ";
  if (no_cgroup)
    return cat(lead, "it could not hold the limits, as ", no_cgroup->cause, "; ",
               no_cgroup->remedy);
  const auto error = refusal("gvisor", usual);
  return lead + (error ? error->what() : "");
}

Task<Backend*> BackendSelector::choose_after_probe(const SandboxSpec& spec,
                                                   const store::Entry& image) const {
  Backend* chosen = &choose(spec);
  for (Backend* probed = nullptr; probed != chosen; chosen = &choose(spec)) {
    probed = chosen;
    co_await probed->probe(image);
  }
  co_return chosen;
}

}  // namespace cloche
