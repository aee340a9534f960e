# Each layer uses only those before it.

# What the agent and the jail's helper share with the host: no Asio, and no shared libraries.
set(freestanding
    base/capture.cpp base/error.cpp base/fd.cpp base/netlink.cpp base/process.cpp
    base/process_status.cpp base/text.cpp
    wire/archive.cpp wire/extractor.cpp wire/mux.cpp wire/pattern.cpp)
add_library(cloche_freestanding STATIC ${freestanding})
if(CLOCHE_SANITIZE)
  cloche_layer(cloche_shared SOURCES ${freestanding})
else()
  add_library(cloche_shared ALIAS cloche_freestanding)
endif()

cloche_carried_program(cloche-guest
  guest/agent.cpp guest/cage.cpp guest/cgroup_cage.cpp guest/channel.cpp guest/dialect.cpp
  guest/hosted_cage.cpp guest/interpreter.cpp guest/job.cpp guest/layers.cpp guest/main.cpp
  guest/preload.cpp guest/process.cpp guest/program.cpp guest/scratch.cpp guest/streams.cpp
  guest/survey.cpp guest/transfer.cpp
  guest/platform/boot.cpp guest/platform/container.cpp guest/platform/gvisor.cpp
  guest/platform/hosted.cpp guest/platform/platform.cpp guest/platform/renew.cpp
  guest/platform/vm.cpp
  guest/net/bpf_trap.cpp guest/net/connections.cpp guest/net/dns.cpp guest/net/nat_trap.cpp
  guest/net/network.cpp guest/net/packet.cpp guest/net/raw_sockets.cpp
  guest/session/background.cpp guest/session/cell.cpp guest/session/command.cpp
  guest/session/offspring.cpp guest/session/resident.cpp guest/session/session.cpp
  guest/session/step.cpp guest/session/tool_call.cpp guest/session/watcher.cpp)
cloche_carried_program(cloche-gvisor-loader guest/platform/gvisor_loader.cpp)
target_compile_options(cloche-gvisor-loader PRIVATE -fno-stack-protector)
target_link_options(cloche-gvisor-loader PRIVATE -nostartfiles LINKER:--entry=load_agent)
cloche_carried_program(cloche-jail
  jail/helper/enclose.cpp jail/helper/guard.cpp jail/helper/idle_suspender.cpp
  jail/helper/init.cpp jail/helper/landlock.cpp
  jail/helper/main.cpp jail/helper/seccomp.cpp)
target_link_libraries(cloche-jail PRIVATE ${SECCOMP_ARCHIVE})
cloche_carried_library(cloche_qemu_shim backend/qemu/shim.cpp)
cloche_carried_library(cloche_node_addon ../runners/node/native.cpp)

cloche_layer(cloche_base
  SOURCES base/async.cpp base/authority.cpp base/base64.cpp base/hash.cpp base/sockets.cpp
          base/task_group.cpp base/text_file.cpp base/toml_file.cpp
  USES cloche_shared Boost::headers OpenSSL::Crypto)
# As headers alone, so that the binary needs no library that a host may lack.
target_include_directories(cloche_base SYSTEM PRIVATE ${TOMLPLUSPLUS_HEADERS})
cloche_layer(cloche_http
  SOURCES http/address.cpp http/message.cpp http/socket.cpp http/tls.cpp
  USES cloche_base OpenSSL::SSL)
cloche_layer(cloche_wire SOURCES wire/link.cpp USES cloche_base)
cloche_layer(cloche_jail
  SOURCES jail/apparmor.cpp jail/capacity.cpp jail/cgroups.cpp jail/guarded.cpp jail/jail.cpp jail/scope.cpp
          jail/system_calls.cpp
  USES cloche_base ${SECCOMP_ARCHIVE})
cloche_layer(cloche_image
  SOURCES image/builder.cpp image/chore.cpp image/curl.cpp image/entry.cpp image/export.cpp
          image/library.cpp image/parcel.cpp image/recipe.cpp image/release.cpp image/roster.cpp
          image/shared_cache.cpp image/spec.cpp image/store.cpp image/toolbox.cpp image/tree.cpp
          image/inventory.cpp image/package_file.cpp
  USES cloche_jail Boost::json)
cloche_layer(cloche_net
  SOURCES net/client_hello.cpp net/dialer.cpp net/gateway.cpp net/inspector.cpp net/ip.cpp
          net/policy.cpp net/port.cpp net/relay.cpp net/exposed_ports.cpp
  USES cloche_wire OpenSSL::SSL ${CMAKE_DL_LIBS})
target_include_directories(cloche_net SYSTEM PRIVATE ${IDN2_HEADERS})
cloche_layer(cloche_backend
  SOURCES backend/boot_files.cpp backend/qemu/command_line.cpp backend/qemu/host.cpp
          backend/qemu/machine.cpp backend/qemu/migration.cpp backend/qemu/qemu.cpp
          backend/qemu/qmp.cpp backend/installed.cpp backend/jailed_machine.cpp backend/kvm.cpp
          backend/firecracker/api.cpp backend/firecracker/firecracker.cpp
          backend/firecracker/machine.cpp backend/boot_trial.cpp backend/hosted.cpp
          backend/gvisor/gvisor.cpp backend/gvisor/launch.cpp backend/gvisor/machine.cpp
          backend/container/container.cpp
  USES cloche_image cloche_wire Boost::json)
cloche_layer(cloche_engine
  SOURCES engine/admission.cpp engine/advice.cpp engine/backends.cpp engine/config.cpp
          engine/capability_check.cpp
          engine/dispatcher.cpp engine/engine.cpp engine/execution.cpp engine/json.cpp
          engine/policy.cpp engine/pool.cpp engine/rehearsal.cpp engine/request.cpp
          engine/request_json.cpp engine/sandbox.cpp engine/setting_reader.cpp engine/sizing.cpp
          engine/layers.cpp engine/monitor.cpp engine/notes.cpp engine/transfer.cpp engine/vault.cpp
          engine/imports.cpp engine/python_head.cpp engine/snapshots.cpp
          engine/session/background_command.cpp engine/session/cells.cpp
          engine/session/commands.cpp engine/session/history.cpp engine/session/registry.cpp
          engine/session/reclaim.cpp engine/session/requests.cpp engine/session/session.cpp engine/session/tool_calls.cpp
          engine/session/undo.cpp
  USES cloche_backend cloche_net)
cloche_layer(cloche_server
  SOURCES server/access.cpp server/audit.cpp server/downloads.cpp server/event_stream.cpp
          server/exchange.cpp server/execute.cpp server/metrics.cpp server/routes.cpp
          server/call.cpp server/query.cpp server/server.cpp server/session_commands.cpp
          server/session_files.cpp server/session_undo.cpp server/sessions.cpp
          server/sandbox_fusion.cpp server/wrong_keys.cpp
  USES cloche_engine cloche_http)
target_compile_definitions(cloche_server PUBLIC CLOCHE_VERSION="${PROJECT_VERSION}")
cloche_layer(cloche_cli
  SOURCES cli/arguments.cpp cli/cache.cpp cli/console.cpp cli/doctor.cpp cli/downloads.cpp
          cli/env_file.cpp cli/input.cpp cli/interrupt.cpp cli/local_executor.cpp
          cli/ordered_output.cpp cli/prefetch.cpp cli/remote_executor.cpp cli/run.cpp
          cli/run_plan.cpp cli/serve.cpp cli/source.cpp cli/displays.cpp cli/mcp.cpp
          cli/image.cpp cli/file_lines.cpp cli/batch/batch.cpp cli/batch/jobs.cpp
          cli/batch/options_digest.cpp cli/batch/results.cpp cli/batch/tally.cpp
  USES cloche_server)
target_link_libraries(cloche_cli PRIVATE CLI11::CLI11)
cloche_layer(cloche_main SOURCES cli/main.cpp USES cloche_cli)

cloche_program(cloche cloche-guest)
