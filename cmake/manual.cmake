# The manual pages and the shell's completion.

set(directory ${PROJECT_BINARY_DIR}/share/man/man1)
file(MAKE_DIRECTORY ${directory})
set(pages "")
foreach(program ${programs})
  set(template ${PROJECT_SOURCE_DIR}/share/man/${program}.1)
  add_custom_command(
    OUTPUT ${directory}/${program}.1
    COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/tools/manual.py ${template}
            $<TARGET_FILE:${program}> ${PROJECT_VERSION} ${directory}/${program}.1
    DEPENDS ${program} ${template} tools/manual.py)
  list(APPEND pages ${directory}/${program}.1)
  foreach(alias ${${program}_aliases})
    file(CREATE_LINK ${program}.1 ${directory}/${alias}.1 SYMBOLIC)
  endforeach()
endforeach()
add_custom_target(manual ALL DEPENDS ${pages})
add_dependencies(tests-bindings-abi manual mpifort_abi)
add_dependencies(tests-build tests-bindings-abi) # These tests install every target.

install(DIRECTORY ${PROJECT_BINARY_DIR}/share/man DESTINATION share)
foreach(name tutti mpiexec mpirun)
  install(FILES share/completion/tutti.bash DESTINATION share/bash-completion/completions
          RENAME ${name})
endforeach()
