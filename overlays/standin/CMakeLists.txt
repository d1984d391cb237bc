cmake_minimum_required(VERSION 3.16)
project(rccl_standin C)

option(FAULT_INJECTION "Delay each send, as RCCL's fault-injection wrappers do" ON)
message(STATUS "Nothing is compiled for the GPU targets: ${GPU_TARGETS}")

add_library(rccl SHARED standin.c)
set_target_properties(rccl PROPERTIES VERSION 1.0 SOVERSION 1 INSTALL_RPATH "$ORIGIN/../lib")
target_link_libraries(rccl PRIVATE ${CMAKE_DL_LIBS} -pthread -Wl,--build-id)
if(FAULT_INJECTION)
  target_compile_definitions(rccl PRIVATE ENABLE_FAULT_INJECTION)
endif()

# The banner names the commit as RCCL's does: branch:hash, and a plus for a tree with changes.
function(ask_git answer)
  execute_process(COMMAND git -c safe.directory=* ${ARGN} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
                  OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${answer} "${output}" PARENT_SCOPE)
endfunction()
ask_git(hash rev-parse --short=7 HEAD)
ask_git(branch rev-parse --abbrev-ref HEAD)
ask_git(changes status --porcelain --untracked-files=no)
if(NOT changes STREQUAL "")
  string(APPEND hash +)
endif()
if(NOT hash STREQUAL "")
  target_compile_definitions(rccl PRIVATE STANDIN_COMMIT="${branch}:${hash}")
endif()

install(TARGETS rccl LIBRARY DESTINATION lib)
