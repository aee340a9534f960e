// Chooses the backend for a sandbox, among those that this host has.
#pragma once

#include <map>
#include <variant>

#include "api/specs.h"
#include "backend/backend.h"
#include "config/config.h"

namespace cloche {

// Throws MissingDependency if the backend with that name is not installed.
Task<std::unique_ptr<backend::Backend>> open_backend(std::string_view name,
                                                     const backend::Host& host,
                                                     const Config& config);
using OpenBackend = std::function<decltype(open_backend)>;

class BackendSelector {
 public:
  // `config` must outlive it.
  BackendSelector(const Config& config, backend::Host host)
      : config_(config), host_(std::move(host)) {}
  BackendSelector(const BackendSelector&) = delete;

  // A backend that is not installed is an error only for callers who ask for it.
  Task<> open(const OpenBackend& open_one);

  // Throws if this host lacks the backend, or if it cannot do or enforce all that the spec asks.
  // With `auto`, the answer may change once a backend has been probed.
  [[nodiscard]] backend::Backend& choose(const SandboxSpec& spec) const;
  // The same, after a trial boot of `image` has shown which backends really work.
  [[nodiscard]] Task<backend::Backend*> choose_after_probe(const SandboxSpec& spec,
                                                           const store::Entry& image) const;
  // As `choose`, without the checks. Null if the backend is not installed.
  [[nodiscard]] backend::Backend* find(const SandboxSpec& spec) const;

  // Why a default spec gets the backend that it does. After a semicolon comes how to get a better
  // backend, if there is one.
  [[nodiscard]] std::string reason_for_default() const;
  // True if `auto` has had to take an emulated VM for a default spec.
  [[nodiscard]] bool falls_back_to_emulation() const;

 private:
  [[nodiscard]] backend::Backend* installed(std::string_view name) const;
  [[nodiscard]] std::optional<Error> refusal(std::string_view name, const SandboxSpec& spec) const;
  [[nodiscard]] std::string_view name_for(const SandboxSpec& spec) const;

  const Config& config_;
  backend::Host host_;
  std::map<std::string_view, std::variant<std::unique_ptr<backend::Backend>, Error>> slots_;
};

}  // namespace cloche
