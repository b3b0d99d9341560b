"""Termination by a signal, and ranks that cannot be reaped."""

# test: timeout=120
import ctypes
import os
import signal
import tempfile
import time
from pathlib import Path

from harness import run_tests, start_mpiexec, wait_for_exits

CHECKPOINT = os.environ["TEST_HELPERS"] + "/checkpoint"
# Runs the remote command here, with the signal dispositions that sshd would give it.
REMOTE = ["--launcher-exec", "env --default-signal sh -c eval${IFS}$1", "-host", "a:9"]
TWO_HOSTS = ["-launcher", "fork", "-host", "a,b"]
PTRACE_SEIZE = 0x4206
WAIT_ALL = 0x40000000


def start_job(roles, options=(), release_file="/no/such", **keywords):
    command = [*options, CHECKPOINT, str(release_file), *roles]
    job = start_mpiexec("-n", str(len(roles)), *command, **keywords)
    return job, [int(job.stdout.readline().split()[1]) for _ in roles]


def get_parent_pid(process):
    return int(Path(f"/proc/{process}/stat").read_text().split()[3])


def check_checkpoint(roles, options=(), send_signal=lambda job, processes: job.terminate()):
    """The ranks finish only after the notice, which comes long after the others have died."""
    with tempfile.TemporaryDirectory() as directory:
        release_file = Path(directory, "release")
        job, processes = start_job(roles, options, release_file)
        send_signal(job, processes)
        writer_count = roles.count("write") + roles.count("barrier")
        assert f"waiting for {writer_count} rank" in job.stderr.readline()
        release_file.touch()
        assert job.stdout.read().count("saved") == writer_count
        assert job.wait(20) == -signal.SIGTERM


def test_other_ranks_fail():
    check_checkpoint(["default", "exit", "abort", "receive", "write"], TWO_HOSTS)


def test_remote_host():
    check_checkpoint(["default", "receive", "write"], REMOTE)


def test_wrapper_dies():
    check_checkpoint(["barrier", "barrier"], ["sh", "-c", '"$@"; true', "sh"])


def test_signal_to_every_process():
    def send_signals(job, processes):
        for process in [get_parent_pid(processes[0]), *processes, job.pid]:
            os.kill(process, signal.SIGTERM)

    check_checkpoint(["default", "write"], send_signal=send_signals)


def test_second_signal():
    job, processes = start_job(["write"])
    job.terminate()
    assert job.stdout.readline() == "writing\n"
    time.sleep(1)
    job.terminate()
    assert job.wait(20) == -signal.SIGTERM
    wait_for_exits(processes)


def test_limits():
    for options, variables in [
        (["--termination-timeout", "1"], {}),
        ([], {"TUTTI_TERMINATION_TIMEOUT": "1"}),
    ]:
        job, _ = start_job(["write"], options, env=os.environ | variables)
        job.terminate()
        assert "termination timeout" in job.communicate(timeout=20)[1]


def test_deadlock_after_signal():
    job, _ = start_job(["default", "receive_any", "receive_any"])
    job.terminate()
    assert job.wait(20) == -signal.SIGTERM


def test_stopped_rank():
    job, processes = start_job(["default"])
    os.kill(processes[0], signal.SIGSTOP)
    job.terminate()
    assert job.wait(20) == -signal.SIGTERM


def check_traced_rank(killed_index):
    """This process traces one rank, and does not reap it until mpiexec has exited."""
    job, processes = start_job(["default", "default"])
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, processes[0], None, None) != 0:
        job.kill()  # the system forbids tracing
        return
    os.kill(processes[killed_index], signal.SIGKILL)
    errors = job.communicate(timeout=30)[1]
    os.waitpid(processes[0], WAIT_ALL)
    assert f"process {processes[0]} on" in errors and "cannot be reaped" in errors, errors
    assert job.returncode == 128 + signal.SIGKILL


def test_unreapable_rank():
    check_traced_rank(0)


def test_unreapable_rank_after_failure():
    check_traced_rank(1)


run_tests(globals())
