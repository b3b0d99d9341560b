# What every target needs on Linux.

add_compile_options(-pthread)
add_link_options(-pthread)
link_libraries(m ${CMAKE_DL_LIBS})

# Sources named NAME_SUFFIX.c with these suffixes are left out.
set(other_systems windows)
