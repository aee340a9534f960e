# Each layer uses only those before it.

# What the agent and the jail's helper share with the host: no Asio, and no shared libraries.
set(freestanding
    base/error.cpp base/fd.cpp base/process.cpp base/text.cpp
    wire/archive.cpp wire/extractor.cpp wire/mux.cpp wire/pattern.cpp)
add_library(cloche_freestanding STATIC ${freestanding})
if(CLOCHE_SANITIZE)
  cloche_layer(cloche_shared SOURCES ${freestanding})
else()
  add_library(cloche_shared ALIAS cloche_freestanding)
endif()

cloche_carried_program(cloche-guest
  guest/agent.cpp guest/boot.cpp guest/cage.cpp guest/dialect.cpp guest/interpreter.cpp
  guest/job.cpp guest/main.cpp guest/process.cpp guest/program.cpp guest/renew.cpp
  guest/scratch.cpp guest/survey.cpp guest/transfer.cpp)
cloche_carried_program(cloche-jail
  jail/helper/guard.cpp jail/helper/landlock.cpp jail/helper/main.cpp jail/helper/seccomp.cpp)
target_link_libraries(cloche-jail PRIVATE ${SECCOMP_ARCHIVE})
cloche_carried_library(cloche_qemu_shim backend/qemu/shim.cpp)
cloche_carried_library(cloche_reseed ../runners/node/reseed.cpp)

cloche_layer(cloche_base
  SOURCES base/async.cpp base/hash.cpp base/text_file.cpp base/toml_file.cpp
  USES cloche_shared Boost::headers OpenSSL::Crypto)
target_link_libraries(cloche_base PRIVATE tomlplusplus::tomlplusplus)
cloche_layer(cloche_wire SOURCES wire/link.cpp USES cloche_base)
cloche_layer(cloche_jail SOURCES jail/cgroups.cpp jail/guarded.cpp jail/jail.cpp USES cloche_base)
cloche_layer(cloche_image
  SOURCES image/builder.cpp image/entry.cpp image/recipe.cpp image/store.cpp
  USES cloche_jail)
cloche_layer(cloche_backend
  SOURCES backend/boot_files.cpp backend/qemu/command_line.cpp backend/qemu/host.cpp
          backend/qemu/machine.cpp backend/qemu/qemu.cpp backend/qemu/qmp.cpp
  USES cloche_image cloche_wire Boost::json)
cloche_layer(cloche_engine
  SOURCES engine/capture.cpp engine/config.cpp engine/engine.cpp engine/execution.cpp
          engine/json.cpp engine/policy.cpp engine/request.cpp engine/sandbox.cpp
          engine/sizing.cpp engine/transfer.cpp
  USES cloche_backend)
cloche_layer(cloche_cli
  SOURCES cli/arguments.cpp cli/cache.cpp cli/console.cpp cli/doctor.cpp cli/downloads.cpp
          cli/env_file.cpp cli/input.cpp cli/interrupt.cpp cli/ordered_output.cpp
          cli/prefetch.cpp cli/run.cpp cli/run_plan.cpp cli/source.cpp
  USES cloche_engine)
target_link_libraries(cloche_cli PRIVATE CLI11::CLI11)
target_compile_definitions(cloche_cli PRIVATE CLOCHE_VERSION="${PROJECT_VERSION}")
cloche_layer(cloche_main SOURCES cli/main.cpp USES cloche_cli)

cloche_program(cloche cloche-guest)
