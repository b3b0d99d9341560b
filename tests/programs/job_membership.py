"""Ranks form one job, on the requested hosts, whatever happens to their environment."""

# test: unsanitized
import shutil
import tempfile
from pathlib import Path

from harness import (
    BOOTSTRAP_TEST,
    SCRIPTED_RANK,
    get_sorted_lines,
    make_hello_lines,
    run_command,
    run_mpiexec,
    run_tests,
)


def test_cleared_environment():
    for wrapper in [
        ["env", "-i"],
        ["env", "-u", "TUTTI_TICKET"],
        ["sh", "-c", 'env -i "$@"; true', "sh"],
        ["env", "-i", "/bin/sh", "-c", '"$@"; true', "sh"],
    ]:
        assert get_sorted_lines(
            run_mpiexec("-n", "3", *wrapper, SCRIPTED_RANK, "hello")
        ) == make_hello_lines(3)
    assert (
        run_mpiexec("-launcher", "fork", "-H", "a,b", "env", "-i", BOOTSTRAP_TEST).stdout == "0 1\n"
    )
    options = ["-n", "1", "-initial-errhandler", "mpi_errors_return"]
    assert (
        "mpi_errors_return" in run_mpiexec(*options, "env", "-i", SCRIPTED_RANK, "describe").stdout
    )


def test_clearenv_before_init():
    for wrapper in [], ["env", "-i"]:
        result = run_mpiexec("-n", "3", *wrapper, SCRIPTED_RANK, "clearenv")
        assert get_sorted_lines(result) == make_hello_lines(3)


def test_singletons():
    result = run_mpiexec("-n", "2", "env", "-i", SCRIPTED_RANK, "children")
    assert get_sorted_lines(result) == sorted(make_hello_lines(2) + 6 * make_hello_lines(1))
    assert get_sorted_lines(
        run_mpiexec("-n", "2", "env", "TUTTI_TICKET=", SCRIPTED_RANK, "hello")
    ) == 2 * make_hello_lines(1)


def test_library_preloaded_into_agent_and_wrapper():
    library = Path(shutil.which("mpiexec")).parent.parent / "lib/libmpi_abi.so.1"
    wrapper = ["sh", "-c", '"$@"; true', "sh"]
    result = run_mpiexec(
        "-n", "3", *wrapper, SCRIPTED_RANK, "hello", env={"LD_PRELOAD": str(library)}
    )
    assert get_sorted_lines(result) == make_hello_lines(3) and not result.stderr


def test_orphan_without_environment():
    script = f"( (sleep 0.5; exec env -i {SCRIPTED_RANK} hello) & ) | cat"
    result = run_mpiexec("-n", "1", "sh", "-c", script)
    assert not result.stdout and "removed the variables" in result.stderr


def test_other_library_on_search_path():
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "empty.c")
        source.write_text("int unrelated_symbol;\n")
        run_command("cc", "-shared", "-fPIC", source, "-o", Path(directory, "libmpi_abi.so.1"))
        script = Path(directory, "wrapper")
        script.write_text(f'LD_LIBRARY_PATH={directory} exec "$@"\n')
        for wrapper in [
            ["-x", f"LD_LIBRARY_PATH={directory}"],
            ["env", f"LD_LIBRARY_PATH={directory}"],
            ["sh", script],
        ]:
            assert get_sorted_lines(
                run_mpiexec("-n", "2", *wrapper, SCRIPTED_RANK, "hello")
            ) == make_hello_lines(2)


def test_mapping_keeps_slot_counts():
    for arguments, hosts in [
        ("-H a:4,b:2 --map-by node", "0 1 0 1 0 0"),
        ("-H a,b:2,a:2 --map-by node -n 7", "0 1 0 1 0 0 1"),
    ]:
        assert (
            run_mpiexec("-launcher", "fork", *arguments.split(), BOOTSTRAP_TEST).stdout
            == hosts + "\n"
        )
    for arguments, message in [
        ("-H localhost:2 -n 3 --map-by slot:nooversubscribe true", "3 ranks exceed the 2 slots"),
        ("-ppn 1 true : -ppn 2 true", "cannot be both '1' and '2'"),
    ]:
        assert message in run_mpiexec(*arguments.split(), status=1).stderr


if not shutil.which("cc"):
    del test_other_library_on_search_path
run_tests(globals())
