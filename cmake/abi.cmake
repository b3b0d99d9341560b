# The compatibility libraries, one set for each description in api/spec/abi, and the LD_AUDIT library
# that redirects the loader to them. They are in lib/tutti, outside the default search path.

set(abis mpich openmpi)
set(abi_library_directory ${PROJECT_BINARY_DIR}/lib/tutti)

# Sets `result` to the names of one of an ABI's libraries, starting with the file name.
function(get_library_names result abi key)
  file(STRINGS api/spec/abi/${abi}.api names REGEX "^${key}:")
  string(REGEX MATCHALL "lib[^ ]*\\.so[^ ]*" names "${names}")
  set(${result} ${names} PARENT_SCOPE)
endfunction()

# Gives `target` the name and directory of the ABI's library that `key` names.
function(configure_abi_library target abi key)
  get_library_names(names ${abi} ${key})
  list(GET names 0 name)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name} SUFFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${abi_library_directory} INSTALL_RPATH "$ORIGIN;$ORIGIN/..")
  use_abi_headers(${target} ${abi})
  add_dependencies(tests-bindings-abi ${target})
  install(TARGETS ${target} DESTINATION lib/tutti)
endfunction()

set(replacements "")
foreach(abi ${abis})
  foreach(key libraries fortran_libraries)
    get_library_names(names ${abi} ${key})
    list(GET names 0 name)
    list(TRANSFORM names REPLACE ".+" "{\"\\0\",\"${name}\"},")
    string(APPEND replacements ${names})
  endforeach()
  # These libraries only convert, so sanitizer builds skip them.
  if(SANITIZE)
    continue()
  endif()

  generate_abi(${abi} c_sources fortran_sources)
  add_library(abi-${abi} SHARED ${c_sources})
  target_compile_options(abi-${abi} PRIVATE -g1 -fno-plt -fno-semantic-interposition)
  target_link_options(abi-${abi} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions
                                            LINKER:--no-undefined)
  target_link_libraries(abi-${abi} mpi_abi)
  configure_abi_library(abi-${abi} ${abi} libraries)

  add_fortran_library(fortran-${abi} bindings/abi/fortran/abi.h ${fortran_sources})
  target_link_libraries(fortran-${abi} abi-${abi}
                        ${PROJECT_BINARY_DIR}/abi/${abi}/aliases.ld)
  configure_abi_library(fortran-${abi} ${abi} fortran_libraries)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS src/ld_audit/*.c)
add_library(tutti_swap MODULE ${sources})
set_target_properties(tutti_swap PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${abi_library_directory}
                      LINK_LIBRARIES "")
target_compile_definitions(tutti_swap PRIVATE "REPLACEMENTS=${replacements}"
                                              SWAP_FILE="$<TARGET_FILE_NAME:tutti_swap>")
target_compile_options(tutti_swap PRIVATE -ffreestanding -fno-stack-protector -fno-sanitize=all
                                          -fvisibility=hidden)
# Fewer segments are fewer mappings in every process.
target_link_options(tutti_swap PRIVATE -nostdlib -fno-sanitize=all LINKER:--no-undefined
                                       LINKER:-z,noseparate-code LINKER:-z,norelro)
install(TARGETS tutti_swap DESTINATION lib/tutti)
add_dependencies(mpiexec tutti_swap)
