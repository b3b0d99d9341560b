# What every target needs on Windows.

set(CMAKE_SHARED_LIBRARY_PREFIX "")
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The Universal C Runtime is part of Windows, and the one that Visual C++ uses.
add_compile_definitions(_UCRT __USE_MINGW_ANSI_STDIO=0 _WIN32_WINNT=0x0A00)
add_link_options(-specs=${PROJECT_SOURCE_DIR}/cmake/windows-ucrt.specs)
link_libraries(ws2_32 iphlpapi bcrypt synchronization ntdll)

# gcc checks printf's formats against an older runtime's, which had no %zu.
add_compile_options(-Wno-format)

# gcc spills wide vectors with aligned moves, to a stack that it cannot align here (its bug 54412).
add_compile_options(-Wa,-muse-unaligned-vector-move)

# Sources named NAME_SUFFIX.c with these suffixes are left out.
set(other_systems "linux|posix")
