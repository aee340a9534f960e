// Finds changed files in a session with inotify. A ChangeScanner would rescan for each cell.
#pragma once

#include <deque>
#include <list>
#include <map>

#include "base/fd.h"
#include "guest/poller.h"
#include "wire/messages.h"

namespace cloche::guest {

class ChangeWatcher {
 public:
  // The changes since this log was constructed.
  class Log {
   public:
    explicit Log(ChangeWatcher& watcher);
    Log(const Log&) = delete;
    ~Log() { watcher_.logs_.remove(this); }

    // Adds the changed files that still exist, within fixed bounds on time and size.
    void report(wire::Report& report);

   private:
    friend class ChangeWatcher;
    ChangeWatcher& watcher_;
    timespec started_at_{};
    // The value is true if the file has definitely changed; otherwise its ctime decides.
    std::map<std::string, bool> names_;
    bool is_full_ = false;
  };

  ChangeWatcher();

  // Keeps the kernel's queue short.
  void advance(Poller& poller);

 private:
  void scan_everything();
  void find_replaced_folders();
  void catch_up(Duration at_most);
  void read_events();
  void scan(const std::string& folder, bool is_new);
  void record(const std::string& name, bool is_definite);

  Fd events_;
  std::map<int, std::string> folders_;  // By watch descriptor. Each ends in a slash.
  std::deque<std::pair<std::string, bool>> unscanned_;
  std::list<Log*> logs_;
  Clock::time_point next_scan_;
};

}  // namespace cloche::guest
