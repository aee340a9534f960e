find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

add_executable(unit-tests
  unit/admission_test.cpp unit/archive_test.cpp unit/async_test.cpp unit/capture_test.cpp
  unit/cli_test.cpp unit/http_test.cpp unit/jail_test.cpp unit/mux_test.cpp unit/request_test.cpp
  unit/net_test.cpp unit/packages_test.cpp unit/store_test.cpp unit/text_test.cpp
  unit/imports_test.cpp unit/migration_test.cpp ../src/guest/net/dns.cpp)
target_link_libraries(unit-tests PRIVATE cloche_cli GTest::gmock_main rapidcheck)
target_compile_options(unit-tests PRIVATE -O0 -U_FORTIFY_SOURCE)
add_dependencies(unit-tests cloche-jail)
cloche_host_code(unit-tests)

# `cloche` with a guest that misbehaves on request.
cloche_carried_program(hostile-guest
  doubles/hostile_guest.cpp ../src/guest/boot.cpp ../src/guest/privileges.cpp ../src/guest/scratch.cpp)
cloche_program(cloche-hostile hostile-guest)

# Runs a command as if on a host that lacks a kernel feature.
cloche_carried_program(without doubles/without.cpp)
target_link_libraries(without PRIVATE ${SECCOMP_ARCHIVE})
