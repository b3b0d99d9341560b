# msmpi.dll, for programs that were built for MS-MPI: one library for C and Fortran.

generate_abi(msmpi c_sources fortran_sources)
file(GLOB shared CONFIGURE_DEPENDS src/bindings/fortran/library/*.c)
list(GET fortran_sources 0 fortran_entries)
add_library(msmpi-objects OBJECT ${c_sources} ${fortran_entries} ${shared} src/bindings/abi/mpich/common_blocks.c
                                 src/os/loader/pin_dll_windows.c src/os/thread/thread_local_windows.c)
use_abi_headers(msmpi-objects msmpi)
target_compile_definitions(msmpi-objects PRIVATE ABI_HEADER="bindings/abi/fortran/abi.h")
# Symbols have no visibility here, only a list of exports.
target_compile_options(msmpi-objects PRIVATE -g1 -Wno-attributes -Wno-unused-parameter)
set_source_files_properties(${fortran_entries} PROPERTIES COMPILE_OPTIONS -O1)

add_custom_command(
  OUTPUT msmpi.def
  COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/api/generator/abi_exports.py msmpi msmpi.def
          ${CMAKE_NM} $<TARGET_OBJECTS:msmpi-objects>
  DEPENDS $<TARGET_OBJECTS:msmpi-objects> ${generator} ${descriptions}
  COMMAND_EXPAND_LISTS)
add_library(msmpi SHARED $<TARGET_OBJECTS:msmpi-objects> msmpi.def)
target_link_libraries(msmpi PRIVATE mpi_abi)
install(TARGETS msmpi RUNTIME DESTINATION bin ARCHIVE DESTINATION lib)
add_dependencies(tests-bindings-abi msmpi runtime-plugin_loader)
add_dependencies(tests-quick msmpi)
