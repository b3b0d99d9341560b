"""Separately started jobs, published names, and the propagation of failures between jobs."""
# test:

import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "programs"))
from harness import get_sorted_lines, run_command, run_tests

SCRIPTED_JOB = os.environ["TEST_HELPERS"] + "/scripted_job"

home = tempfile.TemporaryDirectory()
os.environ.update(HOME=home.name, TUTTI_INTERFACE="lo")
HANDSHAKE_MESSAGE_BYTES = 56
TWO_HOSTS = {"TUTTI_PRETEND_HOSTS": "2"}


def make_command(size, script):
    """With no size, a singleton."""
    return (["mpiexec", "-n", str(size)] if size else []) + [SCRIPTED_JOB, *script.split()]


def start_job(size, script, env=None, **options):
    pipe = subprocess.PIPE
    environment = os.environ | (env or {})
    return subprocess.Popen(
        make_command(size, script), stdout=pipe, stderr=pipe, text=True, env=environment, **options
    )


def start_server(size, script, **options):
    server = start_job(size, "open show " + script, **options)
    return server, server.stdout.readline().strip()


def wait_for_output(process, status=0):
    output, errors = process.communicate(timeout=40)
    assert process.returncode == status, (process.args, process.returncode, errors)
    return output + errors


def test_separate_jobs_share_memory():
    server, port = start_server(2, "accept count disconnect accept count disconnect close")
    clients = [start_job(size, f"port {port} connect count disconnect") for size in (0, 3)]
    assert [wait_for_output(client) for client in clients] == [
        "3 total, 3 local\n",
        "5 total, 5 local\n",
    ]
    assert len(wait_for_output(server).splitlines()) == 2 and len(port) < 256


def test_separate_jobs_on_several_hosts():
    server, port = start_server(2, "accept count disconnect accept count disconnect", env=TWO_HOSTS)
    result = run_command(
        *make_command(2, f"port {port} connect count disconnect connect count disconnect")
    )
    assert get_sorted_lines(result) == 2 * ["4 total, 3 local"]
    wait_for_output(server)


def test_a_port_needs_its_key_and_an_acceptor():
    server, port = start_server(0, "accept disconnect hang")
    forged = "tutti:1:" + port.split(":", 2)[2]
    tcp_port = int(port.split(":")[4], 16)
    with socket.create_connection(("127.0.0.1", tcp_port)):  # a client that sends nothing
        assert "another key" in run_command(*make_command(0, f"port {forged} connect")).stdout
        assert run_command(*make_command(0, f"port {port} connect disconnect")).stdout == ""
    assert (
        "within 1 s" in run_command(*make_command(0, f"port {port} info timeout 1 connect")).stdout
    )
    server.kill()
    wait_for_output(server, -signal.SIGKILL)
    assert "is closed" in run_command(*make_command(0, f"port {port} connect")).stdout
    assert "not a name" in run_command(*make_command(0, "port tutti:1:2 connect")).stdout
    assert "no open port" in run_command(*make_command(0, f"port {port} accept")).stdout


def test_timeout_during_handshake():
    """A relay forwards the first handshake messages, and then nothing."""
    short_timeout = {"TUTTI_HOST_TIMEOUT": "1"}
    sessions = []
    for message_count in 3, 4:
        server, port = start_server(0, "info timeout 2 accept", env=short_timeout)
        fields = port.split(":")
        with socket.create_server(("127.0.0.1", 0)) as relay:
            tcp_port, fields[4] = int(fields[4], 16), f"{relay.getsockname()[1]:x}"
            client = start_job(0, f"port {':'.join(fields)} connect", env=short_timeout)
            sockets = [relay.accept()[0], socket.create_connection(("127.0.0.1", tcp_port))]
        for step in range(message_count):
            sockets[1 - step % 2].sendall(
                sockets[step % 2].recv(HANDSHAKE_MESSAGE_BYTES, socket.MSG_WAITALL)
            )
        sessions.append((server, client, sockets))
    for server, client, _ in sessions:
        assert "stopped responding" in wait_for_output(
            client
        ) and "stopped responding" in wait_for_output(server)


def test_unmatched_requests_block_neither_job():
    for env in {}, TWO_HOSTS:
        for end in "", "disconnect":
            assert (
                get_sorted_lines(
                    run_command(*make_command(2, f"spawn unmatched,{end} unmatched {end}"), env=env)
                )
                == []
            )


def test_memory_kinds_are_requested_at_launch():
    script = "kinds info mpi_memory_alloc_kinds mpi:alloc_mem spawn kinds"
    result = run_command(
        "mpiexec", "-memory-alloc-kinds", "odd,mpi:win_allocate", *make_command(0, script)
    )
    requested = ["mpi:alloc_mem", "odd,mpi:win_allocate"]
    assert get_sorted_lines(result) == [
        "mpi,system,mpi:alloc_mem",
        "mpi,system,mpi:win_allocate",
        *requested,
    ]


def test_join():
    sockets = socket.socketpair()
    jobs = [start_job(0, f"join {end.fileno()} count", pass_fds=[end.fileno()]) for end in sockets]
    assert [wait_for_output(process) for process in jobs] == 2 * ["2 total, 2 local\n"]
    sockets[0].sendall(b"still usable")
    assert sockets[1].recv(100) == b"still usable"
    assert "socket" in run_command(*make_command(0, "join 999")).stdout


def test_names():
    directory = Path(home.name, ".tutti-names")
    server, _ = start_server(0, "publish ../a/b print ready accept disconnect hang")
    assert server.stdout.readline() == "ready\n"
    assert run_command(*make_command(2, "lookup ../a/b connect disconnect")).stdout == ""
    assert directory.stat().st_mode & 0o077 == 0
    server.kill()
    wait_for_output(server, -signal.SIGKILL)
    assert "no running job" in run_command(*make_command(0, "lookup ../a/b")).stdout
    result = run_command(
        *make_command(0, "open publish x publish x unpublish x lookup x unpublish x publish y")
    )
    reasons = ["already", "no running job", "not published"]
    assert all(a in b for a, b in zip(reasons, result.stdout.splitlines(), strict=True))
    assert not list(directory.iterdir())


def test_a_failure_ends_connected_jobs():
    result = run_command(*make_command(2, "spawn die,hang hang"), status=128 + signal.SIGKILL)
    assert result.stderr.startswith("tutti: spawned job 1: rank 0: killed by SIGKILL (Killed);")
    result = run_command(*make_command(1, "spawn spawn,hang,hang pause abort"), status=7)
    assert result.stderr == "tutti: rank 0: called MPI_Abort with code 7\n"


def test_a_failure_ends_a_singleton_and_its_children():
    assert (
        "code 7" in run_command(*make_command(0, "spawn abort hang"), status=-signal.SIGTERM).stderr
    )
    assert run_command(*make_command(0, "spawn hang die"), status=-signal.SIGKILL).stderr == ""


def test_a_failure_does_not_end_disconnected_jobs():
    result = run_command(
        *make_command(2, "spawn disconnect,die,hang disconnect pause print on"), status=137
    )
    assert result.stdout == "on\n"
    for size in 0, 1:
        result = run_command(
            *make_command(size, "spawn disconnect,pause,print,orphan disconnect abort"), status=7
        )
        assert result.stdout == "orphan\n"


def test_a_failure_reaches_a_separate_job_only_while_connected():
    for script, status in ("receive", 1), ("disconnect pause", 0):
        server, port = start_server(1, "accept " + script)
        run_command(
            *make_command(0, f"port {port} connect {'' if status else 'disconnect'} die"), status=-9
        )
        assert ("connected job" in wait_for_output(server, status)) == bool(status)


def test_waiting_for_an_exited_child():
    for env in {}, TWO_HOSTS:
        result = run_command(*make_command(2, "spawn print,bye receive"), status=1, env=env)
        assert "connected job" in result.stderr and "has exited" in result.stderr


def test_waiting_for_a_child_that_refuses_connections_and_exits():
    script = "spawn free,open,info,timeout,1,accept receive"
    result = run_command(*make_command(2, script), status=1, env=TWO_HOSTS)
    assert "has exited" in result.stderr, result.stderr


def test_hosts_and_labels():
    script = "info host b spawn count,print,child count"
    result = run_command(
        "mpiexec", "--launcher", "fork", "--host", "a", "-l", *make_command(0, script)
    )
    assert get_sorted_lines(result) == [
        "[0] 3 total, 1 local",
        "[1.0] 3 total, 2 local",
        "[1.0] child",
    ]


def test_a_host_that_cannot_be_reached_fails_only_the_spawn():
    script = "info host nowhere spawn print,never info host localhost spawn print,started"
    result = run_command("mpiexec", "--launcher-exec", "false", "-n", "1", *make_command(0, script))
    assert "nowhere cannot be reached" in result.stdout and "started" in result.stdout


run_tests(globals())
