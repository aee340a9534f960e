cmake_minimum_required(VERSION 3.25)
file(STRINGS python/cloche/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(cloche VERSION ${version} LANGUAGES CXX)

option(CLOCHE_TESTS "Build the unit tests and the test doubles" ON)
set(CLOCHE_SANITIZE "" CACHE STRING "For what runs on the host, as after -fsanitize=")
option(CLOCHE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Headers take most of a file's time, so compiling files in batches halves a first build.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile several files as one")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12 CACHE STRING "How many files; 0 is a whole target")
include(CheckPIESupported)
check_pie_supported()

include(cmake/dependencies.cmake)

include_directories(src)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
if(NOT CLOCHE_SANITIZE)
  add_compile_definitions(_FORTIFY_SOURCE=2)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong
                    -ffunction-sections -fno-semantic-interposition
                    $<$<BOOL:${CLOCHE_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # These misfire on std::string, and on coroutine frames.
  add_compile_options(-Wno-restrict -Wno-mismatched-new-delete -Wno-subobject-linkage)
endif()
add_link_options(LINKER:--gc-sections,--as-needed,-z,relro,-z,now)

include(cmake/targets.cmake)
add_subdirectory(src)
if(CLOCHE_TESTS)
  add_subdirectory(tests)
endif()
if(SKBUILD)
  install(TARGETS cloche DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS cloche)
endif()
