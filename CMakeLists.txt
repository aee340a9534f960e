cmake_minimum_required(VERSION 3.25)
file(STRINGS python/cloche/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(cloche VERSION ${version} LANGUAGES CXX)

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

include(cmake/dependencies.cmake)

include_directories(src)
add_compile_definitions(_GLIBCXX_ASSERTIONS $<$<NOT:$<BOOL:${CLOCHE_SANITIZE}>>:_FORTIFY_SOURCE=2>)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong
                    -ffunction-sections $<$<BOOL:${CLOCHE_WERROR}>:-Werror>)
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
