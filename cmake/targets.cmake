# The kinds of target that the project has.

if(CLOCHE_SANITIZE)
  set(SANITIZE -fsanitize=${CLOCHE_SANITIZE} -fno-sanitize-recover=all)
endif()

# Gives TARGET the sanitizers, if this build has them. Static programs cannot.
function(cloche_host_code target)
  target_compile_options(${target} PRIVATE ${SANITIZE})
  target_link_options(${target} PUBLIC ${SANITIZE})
endfunction()

# cloche_library(NAME SOURCES file... [USES library...])
function(cloche_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC ${ARG_USES})
  cloche_host_code(${name})
endfunction()

# Sets VARIABLE to the sources beneath FOLDER, without those that follow it.
function(sources_in folder variable)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
  list(REMOVE_ITEM found "" ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# cloche_folder(FOLDER [EXCEPT file...] USES library...) makes the library cloche_FOLDER.
function(cloche_folder folder)
  cmake_parse_arguments(ARG "" "" "EXCEPT;USES" ${ARGN})
  sources_in(${folder} sources ${ARG_EXCEPT})
  cloche_library(cloche_${folder} SOURCES ${sources} USES ${ARG_USES})
endfunction()

# A small static program that `cloche` carries inside itself.
function(cloche_carried_program name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_link_libraries(${name} PRIVATE cloche_freestanding)
  target_link_options(${name} PRIVATE -static -s)
endfunction()

# A shared library that `cloche` carries, and that another program loads.
function(cloche_carried_library name source)
  add_library(${name} MODULE ${source})
  target_compile_options(${name} PRIVATE -fno-exceptions -fno-stack-protector)
  target_link_options(${name} PRIVATE -s)
endfunction()

# The `cloche` program, with the target AGENT as the guest's PID 1.
function(cloche_program name agent)
  set(runners ${PROJECT_SOURCE_DIR}/runners)
  set(assets
      guest/init $<TARGET_FILE:${agent}>
      guest/runners/node/native.node $<TARGET_FILE:cloche_node_addon>
      cloche-jail $<TARGET_FILE:cloche-jail>
      gvisor-loader $<TARGET_FILE:cloche-gvisor-loader>
      qemu-shim $<TARGET_FILE:cloche_qemu_shim>)
  file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${runners}
       ${runners}/python/*.py ${runners}/node/*.js ${runners}/shell/*.sh ${runners}/package_settings/*)
  foreach(script IN LISTS scripts)
    list(APPEND assets guest/runners/${script} ${runners}/${script})
  endforeach()
  file(GLOB recipes CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/images/*)
  foreach(recipe IN LISTS recipes)
    cmake_path(GET recipe FILENAME file)
    list(APPEND assets ${file} ${recipe})
  endforeach()
  file(GLOB_RECURSE installer CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
       ${PROJECT_SOURCE_DIR}/installer/*.py ${PROJECT_SOURCE_DIR}/installer/*.js)
  foreach(script IN LISTS installer)
    list(APPEND assets ${script} ${PROJECT_SOURCE_DIR}/${script})
  endforeach()
  set(files ${assets})
  list(FILTER files INCLUDE REGEX "^[/$]")
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}_assets.cpp)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND ${CMAKE_COMMAND} "-DOUTPUT=${generated}" "-DASSETS=${assets}" -P ${script}
    DEPENDS ${files} ${script}
    VERBATIM)
  add_executable(${name} ${generated})
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(${name} PRIVATE cloche_main cloche_cli)
  if(NOT CLOCHE_SANITIZE)
    target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc)  # It starts sooner.
  endif()
  cloche_host_code(${name})
endfunction()
