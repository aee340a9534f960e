// Finds the files that change in a session's home. A Survey would read all of it for every cell.
#pragma once

#include <deque>
#include <list>
#include <map>

#include "base/fd.h"
#include "guest/poller.h"
#include "wire/messages.h"

namespace cloche::guest {

class Watcher {
 public:
  // The changes since it was made.
  class Log {
   public:
    explicit Log(Watcher& watcher);
    Log(const Log&) = delete;
    ~Log() { watcher_.logs_.remove(this); }

    // Adds those of the files that still exist, within fixed bounds on time and size.
    void report(wire::Report& report);

   private:
    friend class Watcher;
    Watcher& watcher_;
    timespec began_{};
    // True if the file has surely changed; otherwise its time will tell.
    std::map<std::string, bool> names_;
    bool is_full_ = false;
  };

  Watcher();

  // Keeps the kernel's queue short.
  void advance(Poller& poller);

 private:
  void catch_up(Duration at_most);
  void read_events();
  void explore(const std::string& folder, bool is_new);
  void note(const std::string& name, bool is_sure);

  Fd events_;
  std::map<int, std::string> folders_;  // By watch. Each is "" or ends in a slash.
  std::deque<std::pair<std::string, bool>> unexplored_;
  std::list<Log*> logs_;
  Clock::time_point quiet_until_;
};

}  // namespace cloche::guest
