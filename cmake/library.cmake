# mpi.h, libmpi_abi, and an archive of the same objects for programs and unit tests.

file(GLOB generator CONFIGURE_DEPENDS api/generator/*.py api/spec/*.api api/templates/*.in
     api/templates/fortran/*)
file(GLOB function_specs CONFIGURE_DEPENDS api/spec/functions/*.api)
list(TRANSFORM function_specs REPLACE ".*/(.*)\\.api" "${PROJECT_BINARY_DIR}/entries/\\1.c"
     OUTPUT_VARIABLE entries)

# The generator leaves unchanged files alone, so editing a chapter recompiles only that chapter.
add_custom_command(
  OUTPUT generated.stamp
  BYPRODUCTS include/mpi.h private/tutti.h private/control/mpi_function_table.def ${entries} include/mpif.h
             fortran/native.c share/tutti/fortran/mpi.f90 share/tutti/fortran/mpi_f08.f90
  COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/api/generator/generate.py ${PROJECT_BINARY_DIR}
  COMMAND ${CMAKE_COMMAND} -E touch generated.stamp
  DEPENDS ${generator} ${function_specs}
  COMMENT "Generating mpi.h and the entry points")
add_custom_target(generated DEPENDS generated.stamp)

file(GLOB_RECURSE layers CONFIGURE_DEPENDS src/*.c)
list(FILTER layers EXCLUDE REGEX "/src/(bindings/(abi|fortran/(library|native))|ld_audit|programs)/")
list(FILTER layers EXCLUDE REGEX "_(${other_systems})\\.c$")
add_library(objects OBJECT ${layers} ${entries})
add_dependencies(objects generated)
set_source_files_properties(src/control/rank_debug_state.c
                            PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/private)
target_compile_options(objects PRIVATE -fPIC -fvisibility=hidden -fno-semantic-interposition
                                       -ffunction-sections -fdata-sections)

set_source_files_properties(${entries} PROPERTIES COMPILE_OPTIONS
                            "-Wno-unused-parameter;-Wno-unused-variable;-Wno-unused-but-set-variable;-Wno-parentheses")

# Merging the copies of two fields into one wide load defeats store forwarding, and the load then
# waits for every earlier store to a line that a peer is polling.
set(fast_paths ${layers})
list(FILTER fast_paths INCLUDE REGEX "/src/(transport|progress|pt2pt|coll|rma)/")
set_property(SOURCE ${fast_paths} ${entries} APPEND PROPERTY COMPILE_OPTIONS -fno-tree-slp-vectorize)

add_library(internals STATIC $<TARGET_OBJECTS:objects>)
target_link_options(internals INTERFACE LINKER:--gc-sections)

add_library(mpi_abi SHARED $<TARGET_OBJECTS:objects>)
target_link_options(mpi_abi PRIVATE LINKER:--gc-sections)
install(TARGETS mpi_abi RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
if(WIN32)
  install(FILES ${PROJECT_BINARY_DIR}/include/mpi.h DESTINATION include)
else()
  install(DIRECTORY ${PROJECT_BINARY_DIR}/include DESTINATION .)
endif()
install(DIRECTORY docs/ DESTINATION share/doc/tutti)
install(FILES LICENSE DESTINATION share/doc/tutti)
if(WIN32)
  # Winsock would load its provider later than this library, and so shut it down earlier at exit.
  target_link_options(mpi_abi PRIVATE LINKER:--undefined=__imp_TransmitFile)
  target_link_libraries(mpi_abi PRIVATE mswsock)
  install(FILES $<TARGET_LINKER_FILE:mpi_abi> DESTINATION lib RENAME mpi_abi.lib)
  return()
endif()

set_target_properties(mpi_abi PROPERTIES SOVERSION 1)
# Finalize may run at exit, after the program has closed the library with dlclose.
target_link_options(mpi_abi PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions
                                    LINKER:--no-undefined)
# The private interface may change with any release, so the loader refuses a mix of two.
file(CONFIGURE OUTPUT private/tutti.map
     CONTENT "TUTTI_PRIVATE_${PROJECT_VERSION} { global: tutti_*; };\n")
target_link_options(mpi_abi PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/private/tutti.map)
file(CREATE_LINK libmpi_abi.so.1 ${PROJECT_BINARY_DIR}/lib/libmpi.so SYMBOLIC)

configure_file(cmake/tutti.pc.in lib/pkgconfig/tutti.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lib/libmpi.so DESTINATION lib)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/pkgconfig DESTINATION lib)
