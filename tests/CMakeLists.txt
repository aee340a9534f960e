find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

cloche_library(fuzz_targets
  SOURCES fuzz/from_e2b.cpp fuzz/from_guests.cpp fuzz/from_users.cpp fuzz/peers.cpp fuzz/targets.cpp
          fuzz/through_proxy.cpp ../src/guest/net/dns.cpp ../src/guest/net/packet.cpp
  USES cloche_server)
set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD ON)
if(NOT CLOCHE_SANITIZE)
  target_compile_options(fuzz_targets PRIVATE -O0 -U_FORTIFY_SOURCE)
endif()
# It takes clang, and so the preset `fuzz`.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/main.cpp)
target_link_libraries(fuzzer PRIVATE fuzz_targets -fsanitize=fuzzer)

sources_in(unit sources)
add_executable(unit-tests ${sources})
target_link_libraries(unit-tests PRIVATE fuzz_targets cloche_cli GTest::gmock_main rapidcheck)
target_compile_options(unit-tests PRIVATE -O0 -U_FORTIFY_SOURCE)
set_target_properties(unit-tests PROPERTIES UNITY_BUILD ON)
add_dependencies(unit-tests cloche-jail)
cloche_host_code(unit-tests)

# `cloche` with a guest that misbehaves on request.
cloche_carried_program(hostile-guest
  doubles/hostile_guest.cpp ../src/guest/platform/boot.cpp ../src/guest/files/scratch.cpp)
cloche_program(cloche-hostile hostile-guest)

# Runs a command as if on a host that lacks a kernel feature.
cloche_carried_program(without doubles/without.cpp)
target_link_libraries(without PRIVATE ${SECCOMP_ARCHIVE})

# `cloche` with an aarch64 guest, for `./dev test aarch64`. Its own backends hide the usual ones.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT CLOCHE_SANITIZE)
  set(src ${PROJECT_SOURCE_DIR}/src)
  set(whole "")
  foreach(target cloche_freestanding cloche-guest)
    get_target_property(sources ${target} SOURCES)
    list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"\n")
    string(APPEND whole ${sources})
  endforeach()
  set(agent ${CMAKE_CURRENT_BINARY_DIR}/aarch64-guest)
  file(CONFIGURE OUTPUT ${agent}.cpp CONTENT "${whole}")
  add_custom_command(
    OUTPUT ${agent}
    COMMAND aarch64-linux-gnu-g++ -std=c++20 -O1 -static -s -I${src} ${agent}.cpp -o ${agent}
    DEPENDS cloche-guest ${agent}.cpp)
  add_executable(aarch64-agent IMPORTED)
  set_target_properties(aarch64-agent PROPERTIES IMPORTED_LOCATION ${agent})
  cloche_program(cloche-aarch64 aarch64-agent)
  # All of the library, because a unity build joins QEMU's files with others.
  get_target_property(backends cloche_backend SOURCES)
  list(TRANSFORM backends PREPEND ${src}/)
  target_sources(cloche-aarch64 PRIVATE ${backends})
  target_compile_definitions(cloche-aarch64 PRIVATE CLOCHE_AARCH64_GUEST)
  set_target_properties(cloche-aarch64 PROPERTIES EXCLUDE_FROM_ALL ON UNITY_BUILD ON)
endif()
