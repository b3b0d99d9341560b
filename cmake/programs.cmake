# One program for each directory of src/programs. The files in src/programs itself are shared.

set(mpiexec_aliases mpirun)
set(mpicc_aliases mpicxx mpic++)
if(NOT WIN32)
  list(APPEND mpicc_aliases mpifort mpif90 mpif77)
endif()

file(GLOB common CONFIGURE_DEPENDS src/programs/*.c)
file(GLOB sources CONFIGURE_DEPENDS src/programs/*/main.c)
list(TRANSFORM sources REPLACE ".*/([^/]*)/[^/]*$" "\\1" OUTPUT_VARIABLE programs)
list(REMOVE_DUPLICATES programs)

# The manifest makes a program's arguments, variables and paths UTF-8.
if(WIN32)
  enable_language(RC)
  list(APPEND common src/os/process/manifest_windows.rc)
endif()

foreach(program ${programs})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/programs/${program}/*.c)
  add_executable(${program} ${sources} ${common})
  target_link_libraries(${program} internals)
  install(TARGETS ${program} DESTINATION bin)
  foreach(alias ${${program}_aliases})
    set(link ${PROJECT_BINARY_DIR}/bin/${alias}${CMAKE_EXECUTABLE_SUFFIX})
    if(WIN32)
      add_custom_command(TARGET ${program} POST_BUILD BYPRODUCTS ${link}
                         COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:${program}> ${link})
    else()
      file(CREATE_LINK ${program} ${link} SYMBOLIC)
    endif()
    install(PROGRAMS ${link} DESTINATION bin)
  endforeach()
endforeach()

# `make demo` builds the example as a user would; this target gives it to the lint.
add_executable(poisson EXCLUDE_FROM_ALL examples/poisson.c)
set_target_properties(poisson PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples)
target_link_libraries(poisson mpi_abi)
