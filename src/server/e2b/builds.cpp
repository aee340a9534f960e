#include "server/e2b/builds.h"

#include "base/hash.h"

namespace cloche::server::e2b {
namespace {

constexpr size_t kMostBuilds = 100;  // For each key.

}  // namespace

std::shared_ptr<Build> Builds::add(const Caller& caller, Template made,
                                   std::vector<std::string> tags) {
  auto& own = builds_[caller.tenant.name];
  if (own.size() == kMostBuilds) {
    const auto oldest =
        std::ranges::find_if(own, [](const auto& build) { return build->status != "building"; });
    if (oldest == own.end())
      throw Error(Fault::QuotaExceeded,
                  cat("this key has ", kMostBuilds, " builds running; wait for one"), 10);
    own.erase(oldest);
  }
  return own.emplace_back(std::make_shared<Build>(std::move(made), std::move(tags)));
}

void Builds::start(std::shared_ptr<Build> build, Caller caller, Plan plan) {
  build->status = "building";
  running_.start(run(std::move(build), std::move(caller), std::move(plan)));
}

Task<> Builds::run(std::shared_ptr<Build> build, Caller caller, Plan plan) {
  co_await build->run(service_, std::move(caller), std::move(plan));
}

std::vector<std::shared_ptr<Build>> Builds::of(const Caller& caller, std::string_view name) const {
  const auto own = builds_.find(caller.tenant.name);
  auto found = own != builds_.end() ? own->second : std::vector<std::shared_ptr<Build>>();
  std::erase_if(found, [&](const auto& build) { return build->made.name != name; });
  return found;
}

std::string Builds::sign_upload(std::string_view owner, std::string_view files_hash,
                                int64_t expiry) const {
  return signature_of(cat(expiry, ' ', files_hash, ' ', owner), signing_key_);
}

}  // namespace cloche::server::e2b
