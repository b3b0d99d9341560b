"""Programs under the mpiexec of MPICH (PMI) or of Open MPI (PMIx)."""

# test: unsanitized arg=test_hydra
# test: unsanitized arg=test_open_mpi
import shutil

from harness import (
    BOOTSTRAP_TEST,
    SCRIPTED_RANK,
    check_cleared_environment,
    get_sorted_lines,
    make_hello_lines,
    run_command,
    run_tests,
    skip_test,
)


def check_launcher(launcher, *options):
    if not shutil.which(launcher):
        skip_test(f"{launcher} is not installed")
    command = [launcher, *options, "-n", "3"]
    assert run_command(*command, BOOTSTRAP_TEST).stdout == "0 0 0\n"
    assert get_sorted_lines(run_command(*command, SCRIPTED_RANK, "children")) == sorted(
        make_hello_lines(3) + 9 * make_hello_lines(1)
    )
    check_cleared_environment(command, 3, rejects_direct_exec=launcher == "mpiexec.hydra")
    return command


def test_hydra():
    result = run_command(
        *check_launcher("mpiexec.hydra"), SCRIPTED_RANK, "abort", "1", "7", status=7
    )
    assert "tutti: rank 1: called MPI_Abort with code 7" in result.stderr


def test_open_mpi():
    check_launcher("mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe")


run_tests(globals())
