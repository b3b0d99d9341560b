"""Unauthenticated clients, slow peers and network faults, on loopback. Tests run concurrently."""

# test:
import os
import random
import re
import select
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

JOB_COMMAND = ["mpiexec", "-n", "2", os.environ["TEST_HELPERS"] + "/scripted_exchange"]
NEW_NAMESPACE = ["unshare", "--user", "--map-root-user", "--net"]
HELLO_BYTES = 56
os.environ["PATH"] += ":/usr/sbin"


def start_job(prefix=(), **settings):
    settings = {"PRETEND_HOSTS": "2", "NETWORK": "tcp"} | settings
    environment = os.environ | {f"TUTTI_{name}": value for name, value in settings.items()}
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [*prefix, *JOB_COMMAND], env=environment, stdin=pipe, stdout=pipe, stderr=pipe, text=True
    )


def read_ports(job):
    return [int(job.stdout.readline()) for _ in range(2)]


def run_command(job, command):
    print(command, file=job.stdin, flush=True)
    assert job.stdout.readline() == "done\n", job.stderr.read()


def expect_success(job):
    _, errors = job.communicate(timeout=30)
    assert (job.returncode, errors) == (0, ""), errors


def expect_failure(job, expected, commands=""):
    _, errors = job.communicate(commands, timeout=30)
    assert job.returncode != 0 and expected in errors, errors


def is_closed_without_reply(client):
    try:
        return client.recv(1) == b""
    except ConnectionResetError:
        return True


def connect_to(port):
    return socket.create_connection(("127.0.0.1", port), timeout=20)


def test_unauthenticated_clients():
    job = start_job()
    generator = random.Random(os.environ.get("TEST_SEED", "1"))
    invalid_clients, idle_clients = [], []
    for port in read_ports(job):
        idle_clients += [connect_to(port) for _ in range(100)]
        idle_clients[-1].sendall(bytes(HELLO_BYTES - 1))
        for payload in b"GET / HTTP/1.0\r\n" * 4, bytes(HELLO_BYTES), generator.randbytes(5000):
            invalid_clients.append(connect_to(port))
            invalid_clients[-1].sendall(payload)
        connect_to(port).close()
    run_command(job, "x")
    run_command(job, "x")
    assert all(is_closed_without_reply(client) for client in [*invalid_clients, idle_clients[0]])
    expect_success(job)


def test_idle_client_timeout():
    job = start_job(HOST_TIMEOUT="2")
    clients = [connect_to(port) for port in read_ports(job)]
    run_command(job, "x")
    # Rank 0 waits for its input outside MPI, so only rank 1 is sure to close its client.
    dropped, _, _ = select.select(clients, [], [], 20)
    assert dropped and is_closed_without_reply(dropped[0])
    expect_success(job)


def test_slow_peer():
    job = start_job(HOST_TIMEOUT="2")
    read_ports(job)
    run_command(job, "s")
    expect_success(job)


def test_connection_reset():
    expect_failure(start_job(), "lost the connection to rank", "c\n")


def test_missing_interface():
    expect_failure(start_job(INTERFACE="absent0"), "TUTTI_INTERFACE is 'absent0'")


def run_in_namespace(job, *command):
    subprocess.run(
        ["nsenter", "-t", str(job.pid), "-U", "-n", "--preserve-credentials", *command], check=True
    )


def start_in_namespace():
    job = start_job(
        [*NEW_NAMESPACE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"], HOST_TIMEOUT="2"
    )
    job.listening_ports = read_ports(job)
    return job


def test_link_down():
    job = start_in_namespace()
    run_command(job, "x")
    run_in_namespace(job, "ip", "link", "set", "lo", "down")
    expect_failure(job, "no acknowledgment within TUTTI_HOST_TIMEOUT", "x\n")


def test_unreachable_peer():
    job = start_in_namespace()
    run_in_namespace(job, "ip", "link", "set", "lo", "down")
    expect_failure(job, "cannot reach rank 1", "x\n")


def drop_packets(job, match, hook="input"):
    chain = f"chain filter {{ type filter hook {hook} priority 0; {match} drop; }}"
    run_in_namespace(job, "nft", f"table inet test {{ {chain}; }}")


def test_dropped_hellos():
    job = start_in_namespace()
    drop_packets(job, "meta l4proto tcp meta length > 80")
    expect_failure(job, "cannot reach rank 1", "x\n")


def test_dropped_hello_replies():
    """The data of a rank that connects is acknowledged, and that of a rank that accepts is lost."""
    job = start_in_namespace()
    first, second = job.listening_ports
    drop_packets(job, f"tcp sport {{ {first}, {second} }} meta length > 80")
    expect_failure(job, "cannot reach rank", "x\n")


def test_dropped_large_segments(hook="input"):
    job = start_in_namespace()
    run_command(job, "x")
    drop_packets(job, "meta l4proto tcp meta length > 1000", hook)
    expect_failure(job, "no acknowledgment within TUTTI_HOST_TIMEOUT", "x\n")


def test_dropped_large_segments_at_sender():
    test_dropped_large_segments("output")


# Each host has a docker bridge and a VPN with no route to the other. Only IPv6 joins them.
TWO_HOSTS = """mount -t tmpfs tmpfs /run
    ip netns add a1; ip netns add a2; ip -n a1 link add eth0 type veth peer name eth0 netns a2
    for n in 1 2; do
        ip -n a$n -batch - <<END
link set lo up
link add docker0 up type bridge
address add 172.17.0.1/16 dev docker0
link add vpn0 up type bridge
address add 10.8.0.$n/24 dev vpn0
address add fd01::$n/64 dev eth0 nodad
link set eth0 up
END
    done
    echo 'host=$1; shift; exec ip netns exec $host sh -c "$*"' >/run/login
    launcher=$1; shift
    exec $launcher --host a1,a2 --launcher-exec 'sh /run/login' "$@"
"""


def start_on_two_hosts(**settings):
    command = [*NEW_NAMESPACE, "--mount", "sh", "-ec", TWO_HOSTS, "sh"]
    return start_job(command, PRETEND_HOSTS="0", **settings)


def test_unroutable_interfaces():
    expect_success(start_on_two_hosts())


def test_error_has_peer_address():
    job = start_on_two_hosts(INTERFACE="eth0")
    _, errors = job.communicate("c\n", timeout=30)
    reports = re.findall(r"lost the connection to rank (\d).*\(at fd01::(\d)\)", errors)
    assert reports and all(int(host) == int(rank) + 1 for rank, host in reports), errors


def test_named_interface():
    expect_success(start_on_two_hosts(INTERFACE="eth0"))
    expect_failure(start_on_two_hosts(INTERFACE="vpn0", HOST_TIMEOUT="2"), "cannot reach rank")


cases = [
    test_unauthenticated_clients,
    test_idle_client_timeout,
    test_slow_peer,
    test_connection_reset,
    test_missing_interface,
]
if subprocess.run([*NEW_NAMESPACE, "true"], capture_output=True).returncode == 0:
    cases += [
        test_link_down,
        test_unreachable_peer,
        test_unroutable_interfaces,
        test_named_interface,
    ]
    cases += [test_error_has_peer_address]
    if shutil.which("nft"):
        cases += [test_dropped_hellos, test_dropped_hello_replies]
        cases += [test_dropped_large_segments, test_dropped_large_segments_at_sender]
else:
    print("network namespaces are unavailable; skipping the link fault tests")
with ThreadPoolExecutor(len(cases)) as pool:
    for outcome in [pool.submit(case) for case in cases]:
        outcome.result()
