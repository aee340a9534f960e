# Each folder is a library, and uses only those before it. tools/lint.sh checks the includes.

# What the agent and the jail's helper share with the host: no event loop, and no shared libraries.
set(freestanding
    base/capture.cpp base/error.cpp base/fd.cpp base/netlink.cpp base/process.cpp
    base/process_status.cpp base/text.cpp
    wire/archive.cpp wire/extractor.cpp wire/mux.cpp wire/pattern.cpp)
add_library(cloche_freestanding STATIC ${freestanding})
if(CLOCHE_SANITIZE)
  cloche_library(cloche_shared SOURCES ${freestanding})
else()
  add_library(cloche_shared ALIAS cloche_freestanding)
endif()

sources_in(guest sources guest/platform/gvisor_loader.cpp)
cloche_carried_program(cloche-guest ${sources})
cloche_carried_program(cloche-gvisor-loader guest/platform/gvisor_loader.cpp)
target_compile_options(cloche-gvisor-loader PRIVATE -fno-stack-protector)
target_link_options(cloche-gvisor-loader PRIVATE -nostartfiles LINKER:--entry=load_agent)
sources_in(jail/helper jail_helper)
cloche_carried_program(cloche-jail ${jail_helper})
target_link_libraries(cloche-jail PRIVATE ${SECCOMP_ARCHIVE})
cloche_carried_library(cloche_qemu_shim backend/qemu/shim.cpp)
cloche_carried_library(cloche_node_addon ../runners/node/native.cpp)

cloche_folder(base EXCEPT ${freestanding} USES cloche_shared Boost::headers OpenSSL::Crypto)
# As headers alone, so that the binary needs no library that a host may lack.
target_include_directories(cloche_base SYSTEM PRIVATE ${TOMLPLUSPLUS_HEADERS})
cloche_folder(io USES cloche_base)
cloche_folder(wire EXCEPT ${freestanding} USES cloche_io)
cloche_folder(jail EXCEPT ${jail_helper} USES cloche_io ${SECCOMP_ARCHIVE})
cloche_folder(http USES cloche_io OpenSSL::SSL ${ZLIB_ARCHIVE})
cloche_folder(net USES cloche_wire cloche_http ${CMAKE_DL_LIBS})
target_include_directories(cloche_net SYSTEM PRIVATE ${IDN2_HEADERS})
cloche_folder(api USES cloche_net cloche_jail Boost::json)
target_compile_definitions(cloche_api PUBLIC CLOCHE_VERSION="${PROJECT_VERSION}")
cloche_folder(store USES cloche_jail)
cloche_folder(image USES cloche_store cloche_api)
cloche_folder(config USES cloche_image)
cloche_folder(backend EXCEPT backend/qemu/shim.cpp USES cloche_config)
cloche_folder(packages USES cloche_backend)
cloche_folder(sandbox USES cloche_packages)
cloche_folder(scheduler USES cloche_sandbox)
cloche_folder(session USES cloche_scheduler)
cloche_folder(judge USES cloche_api)
cloche_folder(server USES cloche_session cloche_judge)
cloche_folder(cli EXCEPT cli/main.cpp USES cloche_server)
target_link_libraries(cloche_cli PRIVATE CLI11::CLI11)
cloche_library(cloche_main SOURCES cli/main.cpp USES cloche_cli)

cloche_program(cloche cloche-guest)
