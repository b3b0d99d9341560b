"""mpiexec.exe, tutti.exe and mpicc.exe, under Wine."""
# test: windows timeout=180
# test: windows quick arg=test_strings_are_preserved arg=test_nothing_outlives_mpiexec

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "programs"))
import harness
from harness import get_sorted_lines, run_tests

BIN = Path(os.environ["TEST_PREFIX"], "bin")
SCRIPTED_RANK = os.environ["TEST_HELPERS"] + "/scripted_rank.exe"
WORK_DIRECTORY = tempfile.TemporaryDirectory()
os.chdir(WORK_DIRECTORY.name)
os.environ["TUTTI_INTERFACE"] = "lo"
os.environ.pop("WINEPATH", None)  # mpiexec must put the DLL on its ranks' PATH
SINGLETON_ENVIRONMENT = {"WINEPATH": str(BIN)}


def get_windows_path(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def run_wine(program, *arguments, **options):
    return harness.run_command("wine", BIN / program, *arguments, **options)


def run_mpiexec(*arguments, **options):
    return run_wine("mpiexec.exe", *arguments, **options)


def run_steps(size, steps, *flags, **options):
    return run_mpiexec(*flags, "-n", str(size), SCRIPTED_RANK, *steps.split(), **options)


def start_mpiexec(size, steps, *flags):
    command = ["wine", BIN / "mpiexec.exe", *flags, "-n", str(size), SCRIPTED_RANK, *steps.split()]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True)


def make_hello_lines(size):
    return [f"{rank} of {size}" for rank in range(size)]


def test_streams():
    result = run_steps(3, "hello only 1 stderr input", input="typed\n")
    assert (
        get_sorted_lines(result) == [*make_hello_lines(3), "typed"]
        and result.stderr == "error text\n"
    )
    assert get_sorted_lines(run_steps(2, "flood")) == 1000 * [999 * "a"] + 1000 * [999 * "b"]


def test_blocked_or_closed_reader():
    job = start_mpiexec(2, "flood hang", "--timeout", "2")
    assert job.wait(40) == 124 and "time limit" in job.stderr.read()
    job = start_mpiexec(2, "flood hang")
    job.stdout.close()
    assert job.wait(40) == 141


def test_simulated_hosts():
    assert get_sorted_lines(
        run_steps(3, "hello", env={"TUTTI_PRETEND_HOSTS": "2"})
    ) == make_hello_lines(3)


def test_strings_are_preserved():
    words = ["a b", "", '"', 'x\\"y', "end\\", "sp ace\\", "\\\\", "*", "%PATH%", "a&b", "é東😀"]
    directory = Path("dossier é 東京")
    directory.mkdir()
    shutil.copy(SCRIPTED_RANK, directory / "jeu ü.v2.exe")
    result = run_mpiexec("-n", "1", "-wdir", directory, "jeu ü.v2", "arguments", *words)
    joined = " ".join(["arguments", *words])
    assert result.stdout.splitlines() == [*(f"<{word}>" for word in words), joined]
    flags = [
        "-wdir",
        get_windows_path(directory),
        "-genv",
        "SAMPLE",
        "old",
        "-env",
        "sample",
        'né "ü"',
    ]
    assert run_steps(1, "environment", *flags).stdout.splitlines() == [
        'né "ü"',
        get_windows_path(directory),
    ]
    assert get_sorted_lines(
        run_mpiexec("-n", "1", "-path", directory, "jeu ü.v2.exe", "hello")
    ) == make_hello_lines(1)


def test_a_batch_file_may_wrap_the_program():
    Path("wrap it.bat").write_text(f'@"{get_windows_path(SCRIPTED_RANK)}" %*\r\n')
    assert get_sorted_lines(run_mpiexec("-n", "2", "wrap it", "hello")) == make_hello_lines(2)
    assert run_mpiexec("-n", "1", "wrap it", "arguments", "a&b").stdout.startswith("<a&b>\n")
    assert "cannot run" in run_mpiexec("-n", "1", "wrap it", '"&x', status=126).stderr


def test_children_are_singletons():
    assert get_sorted_lines(run_steps(2, "early-child child hello")) == sorted(
        4 * make_hello_lines(1) + make_hello_lines(2)
    )


def test_failures_are_named():
    result = run_steps(2, "hello barrier only 1 crash receive", status=0xC0000005 & 0xFF)
    assert get_sorted_lines(result)[-2:] == make_hello_lines(2)
    assert result.stderr.endswith(
        "tutti: rank 1: killed by an access violation (0xC0000005); "
        "its last MPI call was MPI_Barrier\n"
    )
    result = run_steps(2, "only 1 exit 1000 hang", status=1000 & 0xFF)
    assert result.stderr == "tutti: rank 1: exited with status 1000 before MPI_Finalize\n"
    assert "MPI_Abort with code 7" in run_steps(2, "only 0 abort 7 hang", status=7).stderr
    assert "but rank 0 waits for it" in run_steps(2, "only 1 exit 0 receive", status=1).stderr
    assert "cannot run 'absent'" in run_mpiexec("-n", "2", "absent", status=127).stderr
    assert "enter the directory" in run_steps(1, "hello", "-wdir", "absent", status=1).stderr


def test_no_output_is_lost_with_the_old_c_runtime():
    tests = Path(__file__).parents[1]
    flags = ["-I", tests, "-I", BIN.parent / "include", "-L", BIN.parent / "lib", "-lmpi_abi"]
    harness.run_command(
        "x86_64-w64-mingw32-gcc", tests / "windows/scripted_rank.c", *flags, "-o", "old.exe"
    )
    steps = ["hello", "barrier", "only", "0", "abort", "5", "hang"]
    assert get_sorted_lines(run_mpiexec("-n", "2", "old", *steps, status=5)) == make_hello_lines(2)
    assert get_sorted_lines(
        run_wine("tutti.exe", "run", "old", *steps, status=5)
    ) == make_hello_lines(1)


def test_other_hosts_are_refused():
    result = run_steps(2, "hello", "-host", "localhost,elsewhere.invalid", status=1)
    assert "elsewhere.invalid" in result.stderr and "only on its own host" in result.stderr
    assert not result.stdout


def read_pids(job, count):
    return [job.stdout.readline().strip() for _ in range(count)]


def wait_for_exits(processes):
    steps = [word for process in processes for word in ("wait-exit", process)]
    run_wine(SCRIPTED_RANK, *steps, env=SINGLETON_ENVIRONMENT)


def test_nothing_outlives_mpiexec():
    job = start_mpiexec(2, "process daemon hang")
    processes = read_pids(job, 4)
    job.kill()
    job.communicate(timeout=40)
    wait_for_exits(processes)
    wait_for_exits(run_steps(1, "daemon").stdout.split())


def test_ranks_that_miss_control_c_are_ended():
    """Wine turns SIGINT into Ctrl-C for the one process."""
    job = start_mpiexec(2, "process hang")
    processes = read_pids(job, 2)
    job.send_signal(signal.SIGINT)
    assert "waiting for 2 ranks" in job.stderr.readline()
    job.send_signal(signal.SIGINT)
    assert job.communicate(timeout=40)[1] == "tutti: mpiexec got Ctrl-C\n"
    assert job.returncode == 0xC000013A & 0xFF
    wait_for_exits(processes)


def test_control_c_in_a_console():
    """The outer job gives the inner one a console, in which all processes get the event."""
    steps = ["process", "barrier", "only", "0", "interrupt", "hang"]
    inner = [BIN / "mpiexec.exe", "-n", "2", SCRIPTED_RANK, *steps]
    result = run_mpiexec("-n", "1", *inner, status=0xC000013A & 0xFF)
    assert result.stderr.count("Ctrl-C") == 2 and "parent process" not in result.stderr
    wait_for_exits(result.stdout.split())


def test_binding():
    all_cpus = int(run_steps(1, "binding").stdout)
    if all_cpus.bit_count() > 1:
        first, second = map(int, get_sorted_lines(run_steps(2, "binding")))
        assert not first & second and (first | second) & ~all_cpus == 0
    assert get_sorted_lines(run_steps(2, "binding", "--bind-to", "none")) == 2 * [str(all_cpus)]


def test_options_of_ms_mpi():
    Path("sub").mkdir()
    Path("machines").write_text("localhost 2\r\n")
    result = run_mpiexec("/np", "2", "/lines", "/affinity", "-exitcodes", SCRIPTED_RANK, "hello")
    assert get_sorted_lines(result) == ["[0] 0 of 2", "[1] 1 of 2"]
    for flags in "-hosts 1 localhost 2", "/machinefile machines -n *", "-cores 2":
        assert get_sorted_lines(
            run_mpiexec(*flags.split(), SCRIPTED_RANK, "hello")
        ) == make_hello_lines(2)
    result = run_mpiexec(
        "/gwdir", "sub", SCRIPTED_RANK, "environment", ":", SCRIPTED_RANK, "environment"
    )
    assert result.stdout.split() == 2 * [get_windows_path("sub")]


def test_spawn():
    assert get_sorted_lines(run_steps(2, "spawn count count")) == 2 * ["4 in all"]
    assert get_sorted_lines(
        run_wine(SCRIPTED_RANK, "spawn", "count", "count", env=SINGLETON_ENVIRONMENT)
    ) == 2 * ["3 in all"]
    assert "spawned job 1: rank" in run_steps(1, "spawn abort,3 hang", status=3).stderr


def test_separate_jobs_connect_by_name():
    server = start_mpiexec(1, "serve count")
    assert server.stdout.readline() == "ready\n"
    assert run_steps(2, "connect count").stdout == "3 in all\n"
    assert server.communicate(timeout=40) == ("3 in all\n", "")
    assert "no running job" in run_steps(1, "connect", status=None).stderr


def test_deadlock():
    report = run_steps(2, "receive", status=1).stderr
    assert "deadlock" in report and "MPI_Recv" in report
    address = re.search(r"scripted_rank\.exe\+(0x\w+)", report)[1]
    location = harness.run_command(
        "x86_64-w64-mingw32-addr2line", "-e", SCRIPTED_RANK, address
    ).stdout
    line = int(re.search(r"scripted_rank\.c:(\d+)", location)[1])
    assert (
        "MPI_Recv" in Path(__file__).with_name("scripted_rank.c").read_text().splitlines()[line - 1]
    )


def test_status():
    job = start_mpiexec(2, "process only 0 receive hang")
    processes = read_pids(job, 2)
    try:
        harness.wait_until(
            lambda: "MPI_Recv" in run_wine("tutti.exe", "status", processes[0]).stdout
        )
        assert "MPI_Recv" in run_wine("tutti.exe", "status").stdout
    finally:
        job.kill()


def test_profile():
    assert "MPI_Allreduce" in run_steps(2, "hello", "--profile=prö.file", "--trace=träce").stderr
    assert json.loads(Path("träce").read_text())["traceEvents"]
    run_wine("tutti.exe", "report", "prö.file", "päge.html")
    assert "MPI_Allreduce" in Path("päge.html").read_text()


def test_tutti():
    assert re.search(r"shared memory +yes\s+kernel copy +yes", run_wine("tutti.exe", "info").stdout)
    assert get_sorted_lines(
        run_wine("tutti.exe", "run", SCRIPTED_RANK, "hello")
    ) == make_hello_lines(1)
    run_wine("tutti.exe", "run", SCRIPTED_RANK, "exit", "9", status=9)


def test_mpicc():
    prefix = get_windows_path(BIN.parent).replace("\\", "/")
    shown = run_wine("mpicxx.exe", "-show", "a.cc").stdout.replace('"', "")
    assert shown == f"g++ -I{prefix}/include a.cc -L{prefix}/lib -lmpi_abi\n"
    shutil.copy(SCRIPTED_RANK, "compiler.exe")
    result = run_wine(
        "mpicc.exe", "-cc=compiler arguments", "-c", 'a "b".c', env=SINGLETON_ENVIRONMENT
    )
    assert result.stdout.startswith(f'<-I{prefix}/include>\n<-c>\n<a "b".c>\n')
    assert (
        "cannot run the compiler" in run_wine("mpicc.exe", "-cc=absent", "a.c", status=127).stderr
    )


run_tests(globals())
