// One machine, and the conversation with its agent. The destructor ends both.
#pragma once

#include "backend/backend.h"
#include "base/error.h"
#include "engine/request.h"
#include "engine/result.h"
#include "engine/streams.h"
#include "wire/link.h"

namespace cloche {

class Sandbox {
 public:
  explicit Sandbox(std::unique_ptr<backend::Machine> machine)
      : machine_(std::move(machine)), link_(machine_->channel()) {}

  // Keeps a cache entry from eviction while the sandbox lives.
  void hold(image::Entry entry) { held_.push_back(std::move(entry)); }

  // These three run nothing of the user's, and throw BootFailed.

  // Waits for the agent, and gives the guest the time and fresh entropy.
  Task<> greet();
  Task<> prepare(wire::Limits limits, wire::Prepare interpreter);
  // Ends the sandbox, and returns a snapshot of it.
  Task<image::Files> save();

  // Fills in `result` as it goes, so that a run that is cancelled still has one.
  Task<> run(const Request& request, wire::ArchiveWriter uploads, Streams& streams, Result& result);

 private:
  Task<> command(wire::Order order);
  Task<> serve(const Request& request, wire::ArchiveWriter uploads, Streams& streams,
               Result& result);
  Task<> converse(Task<> conversation, Fault fault);
  Task<> start_up(Task<> step);

  std::vector<image::Entry> held_;
  std::unique_ptr<backend::Machine> machine_;
  wire::Link link_;
};

}  // namespace cloche
