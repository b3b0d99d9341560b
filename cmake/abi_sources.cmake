# The sources of the libraries for other MPIs' programs, from the descriptions in api/spec/abi.

file(GLOB descriptions CONFIGURE_DEPENDS api/spec/abi/*.api)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${descriptions})

# Sets `c_result` and `fortran_result` to the ABI's sources, except those of src/bindings/fortran.
function(generate_abi abi c_result fortran_result)
  set(directory ${PROJECT_BINARY_DIR}/abi/${abi})
  list(TRANSFORM entries REPLACE ".*/" "${directory}/" OUTPUT_VARIABLE calls)
  list(APPEND calls ${directory}/overrides.c ${directory}/data.c)
  add_custom_command(
    OUTPUT ${directory}/stamp
    BYPRODUCTS ${calls} ${directory}/abi/values.h ${directory}/abi/functions.h ${directory}/fortran.c
               ${directory}/aliases.ld
    COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/api/generator/generate_abi.py ${abi} ${directory}
    COMMAND ${CMAKE_COMMAND} -E touch ${directory}/stamp
    DEPENDS ${generator} ${function_specs} ${descriptions}
    COMMENT "Generating the ABI of ${abi}")
  add_custom_target(generated-${abi} DEPENDS ${directory}/stamp)
  set_source_files_properties(${calls} PROPERTIES COMPILE_OPTIONS
                              "-Wno-unused-parameter;$<$<C_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")

  file(GLOB handwritten CONFIGURE_DEPENDS src/bindings/abi/*.c src/bindings/abi/${abi}/*.c)
  file(GLOB modules CONFIGURE_DEPENDS src/bindings/abi/fortran/*.c)
  set(${c_result} ${calls} ${handwritten} PARENT_SCOPE)
  set(${fortran_result} ${directory}/fortran.c ${modules} PARENT_SCOPE)
endfunction()

# Compiles `target` against the ABI's generated headers.
function(use_abi_headers target abi)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/private
                                               ${PROJECT_BINARY_DIR}/abi/${abi})
  add_dependencies(${target} generated generated-${abi})
endfunction()
