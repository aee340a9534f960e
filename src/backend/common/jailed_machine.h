// What all machines have in common: a program in the jail, and a channel to the agent inside it.
#pragma once

#include "backend/backend.h"

namespace cloche::backend {

class JailedMachine : public Machine {
 public:
  // `error_marker` is the text that identifies the program's own error messages.
  JailedMachine(std::string name, std::string error_marker, jail::JailedProcess jailed, Fd channel)
      : name_(std::move(name)),
        error_marker_(std::move(error_marker)),
        channel_(std::move(channel)),
        jailed_(std::move(jailed)) {}

  [[nodiscard]] int channel() const override { return channel_.get(); }
  [[nodiscard]] Duration cpu_time() const override { return jailed_.cpu_time(); }
  [[nodiscard]] uint64_t memory_peak_kb() const override { return jailed_.memory_peak_kb(); }
  [[nodiscard]] bool is_killed_or_stopped() const override {
    return jailed_.is_killed_or_stopped();
  }
  void set_frozen(bool frozen) override { jailed_.set_frozen(frozen); }
  void set_priority(jail::Priority priority) override { jailed_.set_priority(priority); }
  [[nodiscard]] Duration code_cpu() const override { return jailed_.code_cpu(); }
  [[nodiscard]] bool is_runnable() const override { return jailed_.is_runnable(); }
  [[nodiscard]] uint64_t memory_kb() const override { return jailed_.memory_kb(); }
  Task<> end() override { return jailed_.end(); }
  Task<std::string> diagnose() override;
  [[nodiscard]] bool ran_out_of_memory() override {
    return jailed_.stop() == jail::kOutOfMemoryExit;
  }

  // Carries out a step of its start. A failure ends it, and throws BootFailed after `preface`.
  Task<> start_up(Task<> step, Duration timeout, std::string preface);

 protected:
  jail::JailedProcess& jailed() { return jailed_; }
  void set_channel(Fd channel) { channel_ = std::move(channel); }

 private:
  std::string name_, error_marker_;
  Fd channel_;
  jail::JailedProcess jailed_;
};

}  // namespace cloche::backend
