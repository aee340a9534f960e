// What all machines have in common: a program in the jail, and a channel to the agent inside it.
#pragma once

#include "backend/backend.h"

namespace cloche::backend {

class JailedMachine : public Machine {
 public:
  // `complaint` is how the program's own messages of failure can be told.
  JailedMachine(std::string name, std::string complaint, jail::Inmate inmate, Fd channel)
      : name_(std::move(name)),
        complaint_(std::move(complaint)),
        channel_(std::move(channel)),
        inmate_(std::move(inmate)) {}

  [[nodiscard]] int channel() const override { return channel_.get(); }
  [[nodiscard]] jail::HostUsage usage() const override { return inmate_.usage(); }
  [[nodiscard]] bool is_stricken() const override { return inmate_.is_stricken(); }
  void set_frozen(bool frozen) override { inmate_.set_frozen(frozen); }
  void set_priority(jail::Priority priority) override { inmate_.set_priority(priority); }
  [[nodiscard]] Duration code_cpu() const override { return inmate_.code_cpu(); }
  [[nodiscard]] bool is_runnable() const override { return inmate_.is_runnable(); }
  [[nodiscard]] uint64_t memory_kb() const override { return inmate_.memory_kb(); }
  Task<> end() override { return inmate_.end(); }
  Task<std::string> autopsy() override;
  [[nodiscard]] bool ran_out_of_memory() override {
    return inmate_.stop() == jail::kOutOfMemoryExit;
  }

  // Carries out a step of its start. A failure ends it, and throws BootFailed after `preface`.
  Task<> start_up(Task<> step, Duration patience, std::string preface);

 protected:
  jail::Inmate& inmate() { return inmate_; }
  void set_channel(Fd channel) { channel_ = std::move(channel); }

 private:
  std::string name_, complaint_;
  Fd channel_;
  jail::Inmate inmate_;
};

}  // namespace cloche::backend
