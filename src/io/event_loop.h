// The loop that runs all tasks on one thread, and what they can wait for: time, descriptors, and
// work on other threads.
#pragma once

#include <poll.h>

#include <functional>

#include "base/clock.h"
#include "io/task.h"

namespace cloche {

// With simulated time, the clock jumps to the next deadline whenever all tasks are waiting. That is
// for tests in which no other process takes part.
enum class Time : uint8_t { Real, Simulated };

// Runs an event loop until the task ends, and rethrows its exception.
void run_to_end(Task<> task, Time time = Time::Real);

Task<> sleep_for(Duration duration);
// Waits for POLLIN, POLLOUT or POLLRDHUP. Other tasks get a turn even if `fd` is ready. The
// descriptor's flags are not changed, because it may be shared.
Task<> until_ready(int fd, short events);
// Does blocking work on a worker thread. Cancellation waits for that work. It needs no new
// descriptor or thread, so teardown can use it too.
Task<> off_thread(std::function<void()> work);
// Like `off_thread`, for a destructor, which cannot wait. `work` must not throw. The loop waits for
// `work` before it ends. Outside a loop, `work` runs at once.
void clean_up_off_thread(std::function<void()> work);

}  // namespace cloche
