"""mpiexec on one machine."""

# test: timeout=120
import os
import pty
import random
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import (
    BOOTSTRAP_TEST,
    DAEMON_SCRIPT,
    SCRIPTED_RANK,
    get_process_state,
    get_sorted_lines,
    make_hello_lines,
    read_pids,
    run_command,
    run_mpiexec,
    run_tests,
    start_mpiexec,
    wait_for_exits,
    wait_until,
)

SIMULATED_HOSTS = {"TUTTI_PRETEND_HOSTS": "2"}


def test_programs_and_variables():
    print_command = ["sh", "-c", 'echo $TUTTI_RANK/$TUTTI_SIZE $A $B $C $(pwd) "$0"']
    first = [
        "-np",
        "2",
        "-x",
        "A=1",
        "-genv",
        "B",
        "2",
        "-env",
        "C",
        "3",
        "--wdir=/",
        *print_command,
        "a b",
    ]
    second = ["-n", "1", "-x", "A=4", "-wdir", "usr", *print_command, "$x"]
    result = run_mpiexec("--mca", "btl", "self", "--oversubscribe", *first, ":", *second, cwd="/")
    assert get_sorted_lines(result) == ["0/3 1 2 3 / a b", "1/3 1 2 3 / a b", "2/3 4 2 /usr $x"]
    result = run_command(
        "mpirun", "-n", "1", SCRIPTED_RANK, "hello", ":", "-n", "1", SCRIPTED_RANK, "hello"
    )
    assert get_sorted_lines(result) == ["0 of 2 in program 0", "1 of 2 in program 1"]
    assert get_sorted_lines(
        run_mpiexec("-n", "1", "scripted_rank", "hello", cwd=Path(SCRIPTED_RANK).parent)
    ) == make_hello_lines(1)


def test_environment_info():
    options = ["-initial-errhandler", "MPI_ERRORS_RETURN", "-wdir", "/usr", "-n", "2"]
    result = run_mpiexec(
        *options, SCRIPTED_RANK, "describe", "7", ":", "-n", "1", SCRIPTED_RANK, "quiet"
    )
    expected = [
        "argv=describe 7",
        "maxprocs=2",
        "mpi_initial_errhandler=mpi_errors_return",
        "wdir=/usr",
    ]
    assert get_sorted_lines(result) == sorted(2 * expected)


def test_options_of_ms_mpi():
    print_command = ["/bin/sh", "-c", "echo $(pwd) ${PATH%%:*}"]
    flags = ["-lines", "-gwdir", "/usr", "-gpath", "/a", "-hosts", "1", "localhost", "2"]
    result = run_mpiexec(*flags, *print_command, ":", "-wdir", "/", "-path", "/b", *print_command)
    assert get_sorted_lines(result) == ["[0] /usr /a", "[1] / /b"]
    assert get_sorted_lines(
        run_mpiexec("-cores", "3", "-n", "*", SCRIPTED_RANK, "hello")
    ) == make_hello_lines(3)
    assert "that many hosts" in run_mpiexec("-hosts", "2", "a", status=1).stderr


def test_rejects_invalid_options():
    for arguments, status, message in [
        ("--timeuot 1 true", 1, "did you mean --timeout?"),
        ("--bind-to cor true", 1, "did you mean 'core'?"),
        ("-n 0 true", 1, "-n takes an integer"),
        ("-n", 1, "must be followed by COUNT"),
        ("-n 1 true :", 1, "needs a program"),
        ("-f /no/such true", 1, "cannot read the host file /no/such"),
        ("-n 2 no-such-program", 127, "rank 0: cannot run 'no-such-program'"),
        ("-n 2 /", 126, "cannot run '/'"),
        ("-wdir /no/such true", 1, "cannot enter the directory '/no/such'"),
    ]:
        errors = run_mpiexec(*arguments.split(), status=status).stderr
        assert message in errors and errors.count("\n") == 1, errors


def test_placement():
    for arguments, hosts in [
        ("-H a:2,b", "0 0 1"),
        ("-H a:2,b -n 5", "0 0 1 0 0"),
        ("-H a:2,b:2 --map-by node", "0 1 0 1"),
        ("-H a,b -ppn 2", "0 0 1 1"),
        ("-H a,b,a --map-by ppr:2:node", "0 0 1 1"),
    ]:
        assert (
            run_mpiexec("-launcher", "fork", *arguments.split(), BOOTSTRAP_TEST).stdout
            == hosts + "\n"
        )


def test_binding():
    allowed = os.sched_getaffinity(0)

    def get_cpu_sets(*options):
        result = run_mpiexec(
            *options, "python3", "-Sc", "import os; print(*os.sched_getaffinity(0))"
        )
        return [set(map(int, line.split())) for line in get_sorted_lines(result)]

    first, second = get_cpu_sets("-n", "2")
    assert first | second == allowed and (len(allowed) == 1 or not first & second)
    assert get_cpu_sets("-n", "2", "--bind-to", "none") == [allowed, allowed]
    assert get_cpu_sets("-n", "1") == [allowed]
    assert len(get_cpu_sets("-n", "1", "--bind-to", "hwthread")[0]) == 1


def test_lines_never_mix():
    slow = "for i in 1 2; do printf a$TUTTI_RANK; sleep 0.08; echo b$TUTTI_RANK; done"
    result = run_mpiexec("-n", "3", "--label", "sh", "-c", slow)
    assert get_sorted_lines(result) == sorted(2 * [f"[{rank}] a{rank}b{rank}" for rank in range(3)])
    long = "for i in 1 2; do head -c 1500000 /dev/zero | tr '\\0' $TUTTI_RANK; echo; done"
    result = run_mpiexec("-n", "3", "sh", "-c", long, env=SIMULATED_HOSTS)
    assert get_sorted_lines(result) == [digit * 1500000 for digit in "001122"]


def test_partial_line_does_not_block_others():
    script = 'if [ $TUTTI_RANK = 0 ]; then printf "name? "; head -1; else sleep 0.3; echo news; fi'
    job = start_mpiexec("-n", "2", "sh", "-c", script)
    assert sorted(job.stdout.read(11).splitlines()) == ["name? ", "news"]
    assert job.communicate("Ada\n")[0].split() == ["Ada"]


def test_prompt_and_input():
    job = start_mpiexec("-n", "2", "sh", "-c", '[ $TUTTI_RANK = 1 ] || printf "name? "; cat')
    assert job.stdout.read(6) == "name? "
    assert job.communicate("Ada\n") == ("Ada\n", "")
    data = random.Random(1).randbytes(5_000_000)
    assert run_mpiexec("-n", "2", "cat", input=data, text=False).stdout == data


def test_terminal():
    master_fd, slave_fd = pty.openpty()
    subprocess.run(
        ["mpiexec", "-n", "1", "sh", "-c", "test -t 1 && echo yes"], stdout=slave_fd, check=True
    )
    assert os.read(master_fd, 100) == b"yes\r\n"


def test_closed_or_blocked_reader():
    job = start_mpiexec("-n", "2", "yes")
    job.stdout.close()
    assert job.wait() == 128 + signal.SIGPIPE and job.stderr.read() == ""
    job = start_mpiexec("-n", "2", "--timeout", "1", "yes")
    assert job.wait(20) == 124 and "time limit of 1 s" in job.stderr.read()
    errors = run_command("sh", "-c", "mpiexec -n 1 echo lost >/dev/full", status=1).stderr
    assert "No space left" in errors


def test_timeout_variable():
    run_mpiexec("-n", "2", "sleep", "100", env={"MPIEXEC_TIMEOUT": "1"}, status=124)


def check_failures(environment):
    for arguments, status, cause in [
        ("abort 1 7", 7, "rank 1: called MPI_Abort with code 7"),
        ("abort 1 256", 1, "rank 1: called MPI_Abort with code 256"),
        ("raise 2 9", 137, "rank 2: killed by SIGKILL (Killed)"),
        ("exit 1 3", 3, "rank 1: exited with status 3 before MPI_Finalize"),
        ("exit 1 0", 1, "rank 1: exited without calling MPI_Finalize, but rank "),
    ]:
        result = run_mpiexec(
            "-n", "3", SCRIPTED_RANK, *arguments.split(), status=status, env=environment
        )
        assert result.stderr.startswith("tutti: " + cause) and result.stderr.count("\n") == 1
        assert get_sorted_lines(result) == [f"rank {rank} was here" for rank in range(3)]
    result = run_mpiexec("-n", "1", SCRIPTED_RANK, "hello", ":", "true", status=1, env=environment)
    assert "rank 1: exited without calling MPI_Init" in result.stderr


def test_failures():
    check_failures({})
    check_failures(SIMULATED_HOSTS)


def test_exits_that_are_not_failures():
    result = run_mpiexec("-n", "2", SCRIPTED_RANK, "late", "1", "5", status=5)
    assert (result.stdout, result.stderr) == ("finished\n", "")
    assert run_mpiexec("-n", "3", SCRIPTED_RANK, "leave", "1").stderr == ""


def test_wrappers():
    closing = f"import subprocess; subprocess.run(['{SCRIPTED_RANK}', 'hello'], check=True)"
    assert get_sorted_lines(run_mpiexec("-n", "2", "python3", "-Sc", closing)) == make_hello_lines(
        2
    )
    three_programs = f"{SCRIPTED_RANK} hello; {SCRIPTED_RANK} hello; exec {SCRIPTED_RANK} hello"
    assert get_sorted_lines(run_mpiexec("-n", "3", "sh", "-c", three_programs)) == sorted(
        3 * make_hello_lines(3)
    )
    result = run_mpiexec(
        "-n", "3", "sh", "-c", f"{BOOTSTRAP_TEST} && {BOOTSTRAP_TEST}", env=SIMULATED_HOSTS
    )
    assert result.stdout == 2 * "0 0 1\n"
    result = run_mpiexec("-n", "2", "sh", "-c", f"{SCRIPTED_RANK} raise 1 9; sleep 100", status=1)
    assert "rank 1: exited without calling MPI_Finalize, but rank 0 waits" in result.stderr


def test_children_are_not_ranks():
    assert get_sorted_lines(run_mpiexec("-n", "2", SCRIPTED_RANK, "children")) == sorted(
        make_hello_lines(2) + 6 * make_hello_lines(1)
    )
    assert get_sorted_lines(
        run_mpiexec("-n", "2", "mpiexec", "-n", "3", SCRIPTED_RANK, "hello")
    ) == sorted(2 * make_hello_lines(3))


def test_unknown_launcher():
    errors = run_command(
        SCRIPTED_RANK, "hello", env={"SLURM_STEP_NUM_TASKS": "2"}, status=None
    ).stderr
    assert "one of several (SLURM_STEP_NUM_TASKS=2)" in errors
    assert get_sorted_lines(
        run_command(SCRIPTED_RANK, "hello", env={"SLURM_STEP_NUM_TASKS": "1"})
    ) == make_hello_lines(1)


def test_rejects_unauthenticated_connections():
    job = start_mpiexec(
        "-n", "1", "sh", "-c", f"echo $TUTTI_TICKET; read go; {SCRIPTED_RANK} hello"
    )
    name, key, rest = job.stdout.readline().strip().split(":", 2)
    idle_client, invalid_client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    idle_client.connect("\0" + name)
    invalid_client.connect("\0" + name)
    invalid_client.sendall(b"\xff" * 100)
    assert invalid_client.recv(1) == b""
    wrong_key = {"TUTTI_TICKET": f"{name}:{'z' * len(key)}:{rest}"}
    assert (
        "cannot reach mpiexec"
        in run_command(SCRIPTED_RANK, "hello", env=wrong_key, status=None).stderr
    )
    assert job.communicate("\n") == (make_hello_lines(1)[0] + "\n", "")


def check_kill_ends_descendants(kill):
    job = start_mpiexec("-n", "2", "sh", "-c", DAEMON_SCRIPT, start_new_session=True)
    processes = read_pids(job, 2)
    kill(job, int(Path(f"/proc/{processes[0]}/stat").read_text().split()[3]))
    wait_for_exits(processes)
    assert job.wait() != 0


def test_no_descendant_survives():
    check_kill_ends_descendants(lambda job, agent: job.kill())
    check_kill_ends_descendants(lambda job, agent: os.killpg(job.pid, signal.SIGKILL))
    check_kill_ends_descendants(lambda job, agent: os.kill(agent, signal.SIGKILL))
    daemon_pid = int(run_mpiexec("-n", "1", "sh", "-c", "setsid sleep 100 & echo $!").stdout)
    assert get_process_state(daemon_pid) == "X"


def test_signals_reach_the_ranks():
    traps = "trap 'echo noted' USR1; trap 'echo saved; exit' TERM"
    script = traps + "; echo $$; while :; do sleep 0.02; done"
    job = start_mpiexec("-n", "2", "sh", "-c", script, preexec_fn=os.setpgrp)
    ranks = read_pids(job, 2)
    job.send_signal(signal.SIGTSTP)
    wait_until(lambda: all(get_process_state(process) in "TD" for process in [job.pid, *ranks]))
    job.send_signal(signal.SIGCONT)
    job.send_signal(signal.SIGUSR1)
    assert [job.stdout.readline() for _ in ranks] == 2 * ["noted\n"]
    job.terminate()
    assert job.communicate()[0] == 2 * "saved\n" and job.returncode == -signal.SIGTERM


def test_limits_on_open_files():
    result = run_command("sh", "-c", "ulimit -Sn 32; mpiexec -n 24 sh -c 'ulimit -Sn'")
    assert get_sorted_lines(result) == 24 * ["32"]
    result = run_command("sh", "-c", "ulimit -n 32; mpiexec -n 24 sleep 100", status=1)
    assert "ulimit -Hn" in result.stderr, result.stderr


def test_leaves_no_files():
    with tempfile.TemporaryDirectory() as directory:
        run_mpiexec(
            "-n",
            "2",
            SCRIPTED_RANK,
            "raise",
            "0",
            "9",
            env={"TMPDIR": directory},
            cwd=directory,
            status=137,
        )
        assert os.listdir(directory) == []


def test_minimal_buffer_thresholds():
    """The relay's shell has no TUTTI_ variables, so its values come from the controller."""
    names = ["STDIN_WINDOW", "CONTROL_QUEUE", "OUTPUT_BACKLOG", "OUTPUT_PENDING", "PARTIAL_LINE"]
    environment = {f"TUTTI_{name}_BYTES": "1" for name in names}
    data = random.Random(1).randbytes(1_000_000)
    options = ["--launcher-exec", "env -i sh -c eval${IFS}$1", "-host", "a"]
    assert run_mpiexec(*options, "cat", input=data, text=False, env=environment).stdout == data


run_tests(globals())
