"""mpiexec over real ssh, on hosts that are network namespaces."""

# test: timeout=120
import os
import random
import signal
import subprocess
from pathlib import Path

from harness import (
    BOOTSTRAP_TEST,
    DAEMON_SCRIPT,
    SCRIPTED_RANK,
    enter_namespaces,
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

HOSTS = [f"h{number}" for number in range(1, 6)]


def start_hosts():
    """This process is on h0. The others print a banner at each login, as many shells do."""
    Path("/run/sshd").mkdir()
    Path("/run/hosts").write_text("".join(f"10.9.0.{n + 1} h{n}\n" for n in range(9)))
    Path("/run/ssh").write_text('#!/bin/sh\nexec /usr/bin/ssh -F /run/ssh.conf "$@"\n')
    Path("/run/ssh").chmod(0o755)
    Path("/run/ssh.conf").write_text(
        "IdentityFile /run/key\nIdentitiesOnly yes\nBatchMode yes\nUserKnownHostsFile /run/known\n"
        "KexAlgorithms curve25519-sha256\n"
    )
    Path("/run/sshd.conf").write_text(
        "HostKey /run/key\nAuthorizedKeysFile /run/key.pub\nStrictModes no\nUsePAM no\n"
        "PasswordAuthentication no\nMaxStartups 100\nSetEnv PATH=/run:/usr/bin:/bin HOME=/run\n"
        'ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"\n'
    )
    os.environ["PATH"] = "/run:" + os.environ["PATH"]
    script = """ssh-keygen -q -t ed25519 -N '' -f /run/key; echo "* $(cat /run/key.pub)" >/run/known
        mount --bind /run/hosts /etc/hosts; hostname h0
        ip link add switch up type bridge; ip address add 10.9.0.1/24 dev switch
        for host; do
            ip netns add $host
            ip link add to-$host up master switch type veth peer name eth0 netns $host
            ip netns exec $host unshare --uts sh -ec "hostname $host; ip link set lo up
                ip address add 10.9.0.$((${host#h} + 1))/24 dev eth0; ip link set eth0 up
                $(command -v sshd) -f /run/sshd.conf -o PidFile=/run/$host.pid"
        done"""
    subprocess.run(["sh", "-ec", script, "sh", *HOSTS], check=True)
    wait_until(lambda: all(Path(f"/run/{host}.pid").exists() for host in HOSTS))


def test_forwards_environment_and_output():
    Path("/run/file").write_bytes(b"h1 slots=2\r\nh0\r\nh2:1\r\n")
    script = 'echo $TUTTI_RANK $(hostname) "$(pwd)" "$A" "$0"; echo error >&2'
    text = "$(false) 'a\" *;"
    result = run_mpiexec("-f", "/run/file", "sh", "-c", script, text, env={"A": text}, cwd="/usr")
    rank_hosts = ["0 h1", "1 h1", "2 h0", "3 h2"]
    assert get_sorted_lines(result) == [
        f"{rank_host} /usr {text} {text}" for rank_host in rank_hosts
    ]
    assert result.stderr == 4 * "error\n"


def test_tree_and_input():
    options = ["-H", "h1,h2,h3", "--fan-out", "1"]
    script = f"{BOOTSTRAP_TEST}; cat"
    data = random.Random(1).randbytes(3_000_000)
    result = run_mpiexec(*options, "-n", "4", "sh", "-c", script, input=data, text=False)
    assert result.stdout == b"0 1 2 0\n" + data
    print_ssh_client = "tr '\\0' '\\n' </proc/$PPID/environ | grep -o '^SSH_CLIENT=[0-9.]*'"
    expected = [f"[{rank}] SSH_CLIENT=10.9.0.{rank + 1}" for rank in range(3)]
    assert (
        get_sorted_lines(run_mpiexec(*options, "--label", "sh", "-c", print_ssh_client)) == expected
    )


def test_program_and_its_failure():
    assert get_sorted_lines(
        run_mpiexec("-H", "h0:2,h1:2", SCRIPTED_RANK, "hello")
    ) == make_hello_lines(4)
    result = run_mpiexec("-H", "h0,h1", SCRIPTED_RANK, "abort", "1", "7", status=7)
    assert result.stderr == "tutti: rank 1 on h1: called MPI_Abort with code 7\n"


def test_quota_limits_the_default_size():
    script = """cd /sys/fs; mount -t tmpfs tmpfs cgroup; cd cgroup; echo 50000 100000 >cpu.max
        mkdir cpu; echo 50000 >cpu/cpu.cfs_quota_us; echo 100000 >cpu/cpu.cfs_period_us
        mpiexec printenv TUTTI_SIZE"""
    assert run_command("unshare", "--mount", "sh", "-ec", script).stdout == "1\n"


def test_unreachable_host():
    result = run_mpiexec("-H", "h0,h8", "sleep", "100", env={"TUTTI_HOST_TIMEOUT": "1"}, status=1)
    assert "host h8 cannot be reached" in result.stderr
    result = run_mpiexec("-H", "h1", "--launcher-exec", "false", "true", status=1)
    assert "host h1 cannot be reached" in result.stderr


def test_link_failure():
    job = start_mpiexec(
        "-H", "h0,h4", "sh", "-c", DAEMON_SCRIPT, env=os.environ | {"TUTTI_HOST_TIMEOUT": "2"}
    )
    processes = read_pids(job, 2)
    run_command("ip", "link", "set", "to-h4", "down")
    assert "host h4 is down or disconnected" in job.communicate()[1] and job.returncode == 1
    wait_for_exits(processes)


def test_killed_launcher():
    job = start_mpiexec("-H", "h3", "sh", "-c", DAEMON_SCRIPT)
    processes = read_pids(job, 1)
    job.kill()
    wait_for_exits(processes)


def test_suspended_job_is_not_dead():
    script = "echo $$; read go; echo $go"
    environment = os.environ | {"TUTTI_HOST_TIMEOUT": "2"}
    job = start_mpiexec("-H", "h5", "sh", "-c", script, env=environment, preexec_fn=os.setpgrp)
    (rank,) = read_pids(job, 1)
    job.send_signal(signal.SIGTSTP)
    wait_until(lambda: get_process_state(rank) == "T")
    run_command("sleep", "3")
    job.send_signal(signal.SIGCONT)
    assert job.communicate("on\n") == ("on\n", "")


enter_namespaces("sshd", "ssh")
start_hosts()
run_tests(globals())
