#include "guest/platform/clock_and_entropy.h"

#include <linux/random.h>
#include <sys/ioctl.h>

#include <ctime>

#include "base/codec.h"
#include "base/fd.h"

namespace cloche::guest {

void refresh_clock_and_entropy(const wire::Hello& hello) {
  constexpr int64_t kBillion = 1'000'000'000;
  const timespec now{hello.unix_nanoseconds / kBillion, hello.unix_nanoseconds % kBillion};
  check(clock_settime(CLOCK_REALTIME, &now), "set the clock");

  // This is the layout of rand_pool_info: the entropy in bits, a size, and the bytes.
  const std::string pool =
      encode(static_cast<int>(8 * hello.entropy.size())) + encode(hello.entropy);
  const Fd random = open_file("/dev/urandom", O_WRONLY);
  check(ioctl(random.get(), RNDADDENTROPY, pool.data()), "add entropy");
  // Without this, the generator would keep its old key for up to a minute.
  check(ioctl(random.get(), RNDRESEEDCRNG), "reseed the kernel");
}

}  // namespace cloche::guest
