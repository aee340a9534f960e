// The backends that this host has, and which of them serves a request.
#pragma once

#include <map>
#include <variant>

#include "backend/backend.h"
#include "engine/request.h"

namespace cloche {

class Backends {
 public:
  // `config` must outlive it.
  Backends(const Config& config, backend::Host host) : config_(config), host_(std::move(host)) {}
  Backends(const Backends&) = delete;

  // A backend that is not installed is an error only for those who ask for it.
  Task<> open();

  // The request's, unless this host lacks it, or it cannot do or enforce all that is asked. With
  // `auto`, the answer may change when a backend has been settled.
  [[nodiscard]] backend::Backend& choose(const Request& request) const;
  // The same, after the trials that take the request's image.
  [[nodiscard]] Task<backend::Backend*> settle(const Request& request,
                                               const image::Entry& image) const;
  // Null if it is not installed. It may be unable to start anything.
  [[nodiscard]] backend::Backend* find(const Request& request) const;

 private:
  [[nodiscard]] std::string_view name_for(const Request& request) const;
  void check_hosted(const Request& request, const backend::Backend& backend) const;

  const Config& config_;
  backend::Host host_;
  std::map<std::string_view, std::variant<std::unique_ptr<backend::Backend>, Error>> slots_;
};

// Throws InvalidRequest unless the backend is a VM. `feature` is what needs one.
void require_vm(const backend::Backend& backend, std::string_view feature);

}  // namespace cloche
