cmake_minimum_required(VERSION 3.22)
project(Tutti VERSION 0.1.0 LANGUAGES C)

set(SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")
option(WERROR "Treat warnings as errors" OFF)

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
find_program(CMAKE_C_COMPILER_LAUNCHER ccache)
if(NOT CMAKE_C_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER "")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

# The build tree is laid out like an installation, so its programs work where they are.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)

string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
include(cmake/${system}.cmake)

add_compile_options(-O2 -g$<$<PLATFORM_ID:Windows>:1> -Wall -Wextra $<$<BOOL:${WERROR}>:-Werror>)
# Valgrind cannot read clang's DWARF 5.
add_compile_options($<$<C_COMPILER_ID:Clang>:-fdebug-default-version=4>)
add_compile_definitions(_GNU_SOURCE= TUTTI_VERSION="${PROJECT_VERSION}")
include_directories(src ${PROJECT_BINARY_DIR}/include)
if(SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  # Fences here order memory between processes, which ThreadSanitizer does not watch.
  add_compile_options($<$<COMPILE_LANG_AND_ID:C,GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=${SANITIZE})
endif()

# Fused, a complex product would depend on the order of its factors, and so on the rank.
set_property(SOURCE src/op/kernels.c tests/op/operations.c APPEND PROPERTY COMPILE_OPTIONS
             -ffp-contract=off)

include(cmake/library.cmake)
if(NOT WIN32)
  include(cmake/fortran.cmake)
endif()
include(cmake/programs.cmake)
include(cmake/tests.cmake)
include(cmake/abi_sources.cmake)
if(WIN32)
  include(cmake/msmpi.cmake)
else()
  include(cmake/abi.cmake)
  if(NOT CMAKE_CROSSCOMPILING) # It runs the programs.
    include(cmake/manual.cmake)
  endif()
endif()
