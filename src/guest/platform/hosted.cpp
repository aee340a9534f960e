#include "guest/platform/hosted.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "base/codec.h"
#include "wire/payload.h"

namespace cloche::guest {

void HostedPlatform::allow_many_descriptors() const {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  check(setrlimit(RLIMIT_NOFILE, &limit), "allow more descriptors");
}

void HostedPlatform::unpack_payload() {
  umask(022);
  auto payload =
      decode<wire::Payload>(read_at(wire::kPayloadFd, 0, status_of(wire::kPayloadFd).st_size));
  closefrom(STDERR_FILENO + 1);
  for (const auto& [name, content] : payload.runners) {
    const fs::path path = "/run/cloche/" + name;
    fs::create_directories(path.parent_path());
    write_file(path, content);
  }
  filter_ = std::move(payload.filter);
}

void HostedPlatform::apply_filter() const {
  std::string code = filter_;
  const sock_fprog program{static_cast<uint16_t>(code.size() / sizeof(sock_filter)),
                           reinterpret_cast<sock_filter*>(code.data())};
  check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "apply seccomp");
}

}  // namespace cloche::guest
