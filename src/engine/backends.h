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

  // Why a request that asks for nothing special gets the backend that it does. After a semicolon
  // comes how to get a better one, if there is one.
  [[nodiscard]] std::string reason_for_default() const;
  // True if `auto` has had to take an emulated VM for such a request.
  [[nodiscard]] bool falls_back_to_emulation() const;

 private:
  [[nodiscard]] backend::Backend* installed(std::string_view name) const;
  [[nodiscard]] std::optional<Error> objection(std::string_view name, const Request& request) const;
  [[nodiscard]] std::string_view name_for(const Request& request) const;

  const Config& config_;
  backend::Host host_;
  std::map<std::string_view, std::variant<std::unique_ptr<backend::Backend>, Error>> slots_;
};

}  // namespace cloche
