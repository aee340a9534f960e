// Builds a seccomp filter, for this process or for another program to apply.
#pragma once

#include <seccomp.h>

#include <memory>
#include <vector>

#include "base/error.h"
#include "base/fd.h"

namespace cloche::jail {

class SeccompFilter {
 public:
  explicit SeccompFilter(uint32_t usual_action)
      : filter_(seccomp_init(usual_action), seccomp_release) {}

  void add(uint32_t action, int call, const std::vector<scmp_arg_cmp>& conditions = {}) {
    expect(
        seccomp_rule_add_array(filter_.get(), action, call, conditions.size(), conditions.data()));
  }

  void apply() const {
    if (const int result = seccomp_load(filter_.get()); result < 0)
      fail_system(-result, "apply seccomp");
  }

  // As BPF.
  [[nodiscard]] std::string compile() const {
    const Fd program = memory_file("filter");
    expect(seccomp_export_bpf(filter_.get(), program.get()));
    return read_at(program.get(), 0, status_of(program.get()).st_size);
  }

 private:
  static void expect(int result) {
    if (result < 0) fail_system(-result, "compile a seccomp filter");
  }

  std::unique_ptr<void, decltype(&seccomp_release)> filter_;
};

}  // namespace cloche::jail
