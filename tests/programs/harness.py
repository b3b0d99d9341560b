"""Helpers for the scripts that test mpiexec."""

import concurrent.futures
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

SCRIPTED_RANK = os.environ["TEST_HELPERS"] + "/scripted_rank"
BOOTSTRAP_TEST = os.environ["TEST_HELPERS"] + "/bootstrap"
SKIP_STATUS = 77
os.environ.pop("TUTTI_PRETEND_HOSTS", None)


def run_command(*command, status=0, env=None, **options):
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("text", True)
    result = subprocess.run(
        command, capture_output=True, timeout=40, env=os.environ | (env or {}), **options
    )
    is_expected = result.returncode != 0 if status is None else result.returncode == status
    assert is_expected, (command, result.returncode, result.stderr)
    return result


def run_mpiexec(*arguments, **options):
    return run_command("mpiexec", *arguments, **options)


def get_sorted_lines(result):
    return sorted(result.stdout.splitlines())


def make_hello_lines(size):
    return sorted(f"{rank} of {size} in program 0" for rank in range(size))


def check_cleared_environment(launcher_command, size, rejects_direct_exec=True):
    """Ranks join the job if a process still has the launcher's variables, and otherwise fail."""
    result = run_command(*launcher_command, SCRIPTED_RANK, "clearenv")
    assert get_sorted_lines(result) == make_hello_lines(size)
    wrapper = ["sh", "-c", 'env -i "$@"; exit', "sh"]
    result = run_command(*launcher_command, *wrapper, SCRIPTED_RANK, "children")
    expected = make_hello_lines(size) + 3 * size * make_hello_lines(1)
    assert get_sorted_lines(result) == sorted(expected)
    if rejects_direct_exec:
        result = run_command(*launcher_command, "env", "-i", SCRIPTED_RANK, "hello", status=None)
        assert "removed the variables" in result.stderr and " of " not in result.stdout
        result = run_command(
            *launcher_command, "env", "-i", "TUTTI_TICKET=", SCRIPTED_RANK, "hello"
        )
        assert get_sorted_lines(result) == size * make_hello_lines(1)


def start_mpiexec(*arguments, **options):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        ["mpiexec", *arguments], stdin=pipe, stdout=pipe, stderr=pipe, text=True, **options
    )


def get_process_state(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "X"


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_exits(processes):
    wait_until(lambda: all(get_process_state(process) in "XZ" for process in processes))


# For `sh -c`: a rank that prints its pid and that of a daemon which ignores SIGTERM.
DAEMON_SCRIPT = (
    "trap '' TERM; echo $$ $(setsid sleep 100 >/dev/null 2>&1 & echo $!); exec sleep 100"
)


def read_pids(job, rank_count):
    return [int(word) for _ in range(rank_count) for word in job.stdout.readline().split()]


def skip_test(reason):
    print("skipped:", reason)
    sys.exit(SKIP_STATUS)


def enter_namespaces(*programs):
    """Re-execute the script in private namespaces, so that its processes end with it."""
    os.environ["PATH"] += ":/usr/sbin"
    if "TEST_IN_NAMESPACES" in os.environ:
        run_command("sh", "-ec", "ip link set lo up; mount -t tmpfs -o mode=755 tmpfs /run")
        return
    for program in ("unshare", "ip", *programs):
        if not shutil.which(program):
            skip_test(f"{program} is not installed")
    unshare = ["unshare", "--net", "--pid", "--uts", "--ipc", "--mount-proc", "--kill-child"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        skip_test("this user cannot create namespaces")
    # The shell is pid 1 there, and reaps orphans.
    script = ["sh", "-c", 'TEST_IN_NAMESPACES=1 "$@"; exit', "sh", sys.executable, "-B", *sys.argv]
    os.execvp("unshare", unshare + script)


def run_tests(namespace):
    """Run the script's test_ functions concurrently, or those that its arguments name."""
    names = sys.argv[1:] or [name for name in namespace if name.startswith("test_")]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        futures = {name: pool.submit(namespace[name]) for name in names}
    exceptions = [future.exception() for future in futures.values() if future.exception()]
    failures = [error for error in exceptions if getattr(error, "code", None) != SKIP_STATUS]
    for failure in failures:
        sys.excepthook(type(failure), failure, failure.__traceback__)
    if failures:
        sys.exit(1)
    sys.exit(SKIP_STATUS if len(exceptions) == len(names) else 0)
