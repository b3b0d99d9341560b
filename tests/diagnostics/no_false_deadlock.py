"""A job that can make progress is never terminated, and replies to status queries."""
# test:

import contextlib
import os
import random
import re
import signal
import subprocess
import threading
import time

from scenario_setup import SCENARIOS, make_host_environment

# isort: split
from harness import read_pids, run_command, run_mpiexec, run_tests, start_mpiexec, wait_until


def start_job(rank_count, *arguments, hosts=1, **variables):
    job = start_mpiexec(
        "-n", str(rank_count), *arguments, env=os.environ | make_host_environment(hosts) | variables
    )
    return job, read_pids(job, rank_count)


def finish_job(job):
    _, errors = job.communicate("\n", timeout=40)
    assert job.returncode == 0, errors
    return errors


def test_slow_rank():
    assert not run_mpiexec("-n", "2", SCENARIOS, "slow").stderr


def test_waits_that_sleep_at_once():
    thresholds = {"TUTTI_SPIN_US": "0", "TUTTI_SLEEP_AFTER_US": "0", "TUTTI_IDLE_SENDER_US": "0"}
    assert not run_mpiexec("-n", "2", SCENARIOS, "traffic", "100", env=thresholds).stderr


def test_thread_that_sends_later():
    assert not run_mpiexec(
        "-n", "2", SCENARIOS, "helper_thread", env=make_host_environment(2)
    ).stderr


def test_timeout_shows_polling_ranks():
    report = run_mpiexec("--timeout", "2", "-n", "2", SCENARIOS, "polling", status=124).stderr
    assert re.search(r"time limit:\n.*MPI_Iprobe.*time limit of 2 s", report, re.S), report


def test_rank_that_accepts_connections():
    report = run_mpiexec("--timeout", "2", "-n", "2", SCENARIOS, "accepting", status=124).stderr
    assert re.search(r"MPI_Comm_accept.*could still receive from another job", report, re.S), report


def test_status():
    job, pids = start_job(2, SCENARIOS, "until_input", hosts=2)
    wait_until(
        lambda: "unreceived messages 1" in run_command("tutti", "status", str(job.pid)).stdout
    )
    for result in (run_command("tutti", "status", str(pid)) for pid in pids):
        assert re.search(
            rf"mpiexec {job.pid}: .*\n"
            r"  rank 0  not waiting in MPI; last call MPI_Send\n +for .* s\n"
            r"  rank 1  MPI_Recv .*tag 3.*waiting for rank 0\n +for .* s; pending receives 1,",
            result.stdout,
        ), result.stdout
    assert not finish_job(job)
    assert "neither" in run_command("tutti", "status", str(job.pid), status=1).stderr
    assert "unknown pid" in run_command("tutti", "status", "1x", status=2).stderr


def test_status_finds_the_jobs():
    """A private network namespace hides the other jobs on this host."""
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return
    script = 'tutti status; mpiexec -n 1 "$0" late_finalize | { read -r _; tutti status; }'
    result = run_command("unshare", "--net", "sh", "-c", script, SCENARIOS)
    assert "no mpiexec of yours" in result.stderr
    assert re.fullmatch(r"mpiexec \d+: .*scenarios\n  rank 0  not waiting.*\n.*\n", result.stdout)


def test_idle_job_is_reported_once_and_continues():
    job, _ = start_job(2, SCENARIOS, "until_input", TUTTI_IDLE_REPORT="1")
    assert "probable deadlock" in job.stderr.readline()
    time.sleep(1.5)
    assert "probable" not in finish_job(job)


def test_deadlock_is_kept_for_a_debugger():
    job, pids = start_job(2, "--keep-deadlock", SCENARIOS, "ring")
    report = [job.stderr.readline() for _ in range(4)]
    assert all(str(pid) in report[-1] for pid in pids), report
    assert "MPI_Recv" in run_command("tutti", "status", str(job.pid)).stdout
    job.terminate()
    assert job.wait(20) == -signal.SIGTERM


def stop_and_resume(hosts):
    """Continuous status queries take snapshots while random ranks are stopped and resumed."""
    generator = random.Random(int(os.environ.get("TEST_SEED", 1)) + hosts)
    round_count = os.environ.get("TEST_ROUNDS", "60")
    job, pids = start_job(4, SCENARIOS, "traffic", round_count, hosts=hosts)
    handles = [os.pidfd_open(pid) for pid in pids]

    def send_signal(handle, signal_number):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal_number)

    def query_status():
        while job.poll() is None:
            subprocess.run(["tutti", "status", str(job.pid)], capture_output=True, timeout=40)

    threading.Thread(target=query_status).start()
    while job.poll() is None:
        stopped = generator.sample(handles, generator.randint(1, 3))
        for handle in stopped:
            send_signal(handle, signal.SIGSTOP)
        for handle in stopped:
            time.sleep(generator.choice([0, 0.002, 0.02, 0.05, 0.6]) * generator.random())
            send_signal(handle, signal.SIGCONT)
        time.sleep(generator.random() / 20)
    assert not finish_job(job)


def test_random_stops_on_one_host():
    stop_and_resume(1)


def test_random_stops_on_three_hosts():
    stop_and_resume(3)


run_tests(globals())
