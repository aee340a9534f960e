// The builds that a server is running, and those that have ended lately.
#pragma once

#include "io/task_group.h"
#include "server/e2b/build.h"

namespace cloche::server::e2b {

class Builds {
 public:
  explicit Builds(Service& service) : service_(service), running_(service.progress) {}

  // Ends only by cancellation.
  Task<> maintain() { return running_.run(); }

  // Throws QuotaExceeded.
  std::shared_ptr<Build> add(const Caller& caller, Template made, std::vector<std::string> tags);
  void start(std::shared_ptr<Build> build, Caller caller, Plan plan);
  // Those of one template, the oldest first.
  [[nodiscard]] std::vector<std::shared_ptr<Build>> of(const Caller& caller,
                                                       std::string_view name) const;

  // It lets a request without a key upload those files for that owner, until `expiry`.
  [[nodiscard]] std::string sign_upload(std::string_view owner, std::string_view files_hash,
                                        int64_t expiry) const;

 private:
  Task<> run(std::shared_ptr<Build> build, Caller caller, Plan plan);

  Service& service_;
  std::map<std::string, std::vector<std::shared_ptr<Build>>> builds_;  // By their owner.
  std::string signing_key_ = new_id();
  TaskGroup running_;
};

}  // namespace cloche::server::e2b
