// Builds QEMU's command line, a device at a time, and grants the jail just what each one needs.
#pragma once

#include "backend/backend.h"
#include "backend/qemu/host.h"

namespace cloche::backend::qemu {

// Part of every snapshot's key. Raise it with any change to the machine or the kernel's options.
inline constexpr int kMachineRevision = 3;

class CommandLine {
 public:
  CommandLine(const Installation& qemu, bool kvm, Shape shape);

  // Call exactly one of these three.
  void add_private_memory();
  void add_shared_memory(int file);
  // Copy-on-write. `shim` is the library built from shim.cpp.
  void add_snapshot_memory(int file, int shim);

  void add_kernel(int kernel, int initramfs);
  // In place of a kernel: the state will arrive by migration.
  void add_incoming(int kernel);
  void add_read_only_disk(const std::string& role, int file);
  void add_scratch_disk(int file);
  void add_channel(int socket);
  void add_monitor(int socket);

  jail::JailSpec finish() && { return std::move(spec_); }

 private:
  void add(std::initializer_list<std::string> arguments);
  void add_machine();
  void add_disk(const std::string& role, const std::string& path, std::string_view options);
  void grant_installation();

  const Installation& qemu_;
  bool kvm_;
  Shape shape_;
  jail::JailSpec spec_;
};

}  // namespace cloche::backend::qemu
