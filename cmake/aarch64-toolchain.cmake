# Cross-builds for 64-bit Arm Linux with Debian's compiler, and runs the tests under qemu-user.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
set(FORTRAN_COMPILER "" CACHE FILEPATH "The host's compiler cannot cross-compile")

# hwloc is loaded at run time, so the host's headers are sufficient.
set(CMAKE_C_FLAGS_INIT "-idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu")
