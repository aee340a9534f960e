cmake_minimum_required(VERSION 3.25)
project(cloche VERSION 0.1.0 LANGUAGES CXX)

option(CLOCHE_TESTS "Build the unit tests and the test doubles" ON)
option(CLOCHE_SANITIZE "Build what runs on the host with ASan and UBSan" OFF)
option(CLOCHE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
include(CheckPIESupported)
check_pie_supported()

set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS json)
find_package(CLI11 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)
find_library(SECCOMP_ARCHIVE libseccomp.a REQUIRED)

include_directories(src)
add_compile_definitions(_GLIBCXX_ASSERTIONS $<$<NOT:$<BOOL:${CLOCHE_SANITIZE}>>:_FORTIFY_SOURCE=2>)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong
                    -ffunction-sections $<$<BOOL:${CLOCHE_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # It misfires on std::string.
endif()
add_link_options(LINKER:--gc-sections,--as-needed,-z,relro,-z,now)

include(cmake/targets.cmake)
add_subdirectory(src)
if(CLOCHE_TESTS)
  add_subdirectory(tests)
endif()
install(TARGETS cloche)
