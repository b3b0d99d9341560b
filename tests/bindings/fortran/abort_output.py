"""An abort flushes Fortran units and C streams, even if one is locked."""

# test: unsanitized timeout=120
import os
import subprocess
import tempfile
from pathlib import Path

FORTRAN_SOURCE = """program abort_output
  use mpi
  interface
    subroutine open_streams() bind(C)
    end subroutine
    subroutine abort_from_c() bind(C)
    end subroutine
  end interface
  character(20) :: mode
  integer :: unit, error_code
  call get_command_argument(1, mode)
  call MPI_Init(error_code)
  open (10, file='numbered.log')
  open (newunit=unit, file='newunit.log')
  write (10, '(a)') 'record'
  write (unit, '(a)') 'record'
  call open_streams()
  if (mode == 'fatal_error') call MPI_Barrier(MPI_COMM_NULL, error_code)
  if (mode == 'from_c') call abort_from_c()
  if (mode == 'inside_print') print *, abort_job()
  if (mode == 'inside_write') write (10, *) abort_job()
  error_code = abort_job()
contains
  integer function abort_job()
    call MPI_Abort(MPI_COMM_WORLD, 3, abort_job)
  end function
end program
"""
C_SOURCE = """#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *read_forever(void *stream) { return fgets((char[8]){0}, 8, stream); }

/* Leaves one stream with pending output, and a newer one locked by a blocked reader. */
void open_streams(void)
{
    int ends[2];
    fputs("record\\n", fopen("stream.log", "w"));
    FILE *input = pipe(ends) ? NULL : fdopen(ends[0], "r");
    pthread_create(&(pthread_t){0}, NULL, read_forever, input);
    for (; !ftrylockfile(input); usleep(1000))
        funlockfile(input);
}

void abort_from_c(void) { MPI_Abort(MPI_COMM_WORLD, 3); }
"""


def check_logs(*command):
    result = subprocess.run(command, text=True, capture_output=True, timeout=30)
    assert result.returncode > 0 if "fatal_error" in command else result.returncode == 3, result
    for log in map(Path, ["numbered.log", "newunit.log", "stream.log"]):
        assert log.read_text().split() == ["record"], (command, log, log.read_text())
        log.unlink()


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    Path("main.f90").write_text(FORTRAN_SOURCE)
    Path("streams.c").write_text(C_SOURCE)
    subprocess.run(["mpicc", "-c", "streams.c"], check=True)
    build = ["mpifort", "-pthread", "main.f90", "streams.o"]
    subprocess.run([*build, "-o", "dynamic"], check=True)
    subprocess.run([*build, "-static-libgfortran", "-o", "static"], check=True)
    for mode in ["abort", "fatal_error", "from_c", "inside_print", "inside_write"]:
        check_logs("mpiexec", "-n", "1", "./dynamic", mode)
    check_logs("./dynamic", "abort")
    check_logs("./static", "abort")
