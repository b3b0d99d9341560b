# libmpifort_abi, which is written in C, and the modules if there is a Fortran compiler.

# The C part of an ABI's Fortran library: `header` is its abi.h, and the other arguments are
# its generated entry points and its sentinels.
function(add_fortran_library target header)
  file(GLOB shared CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/bindings/fortran/library/*.c)
  add_library(${target} SHARED ${shared} ${ARGN})
  add_dependencies(${target} generated)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/private)
  target_compile_definitions(${target} PRIVATE ABI_HEADER="${header}")
  # The entry points only pass arguments on: they gain nothing from -O2 or from the sanitizers.
  target_compile_options(${target} PRIVATE -O1 -foptimize-sibling-calls -g1 -fno-sanitize=all
                         -fvisibility=hidden -fno-plt -Wno-unused-parameter)
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
  target_link_libraries(${target} mpi_abi)
endfunction()

add_fortran_library(mpifort_abi bindings/fortran/native/abi.h src/bindings/fortran/native/sentinels.c
                    ${PROJECT_BINARY_DIR}/fortran/native.c)
set_target_properties(mpifort_abi PROPERTIES SOVERSION 1 INSTALL_RPATH "$ORIGIN")
install(TARGETS mpifort_abi DESTINATION lib)

set(sources ${PROJECT_BINARY_DIR}/share/tutti/fortran)
configure_file(src/bindings/fortran/modules.sh ${sources}/modules.sh COPYONLY)
install(DIRECTORY ${sources} DESTINATION share/tutti USE_SOURCE_PERMISSIONS)

find_program(FORTRAN_COMPILER NAMES $ENV{FC} gfortran)
if(FORTRAN_COMPILER)
  add_custom_command(
    OUTPUT fortran/modules.o
    COMMAND ${sources}/modules.sh build fortran ${FORTRAN_COMPILER}
    COMMAND cp fortran/*.mod include
    COMMAND cp fortran/compiler ${sources}
    DEPENDS ${sources}/modules.sh ${sources}/mpi.f90 ${sources}/mpi_f08.f90
    COMMENT "Building the Fortran modules")
  target_sources(mpifort_abi PRIVATE ${PROJECT_BINARY_DIR}/fortran/modules.o)
endif()
