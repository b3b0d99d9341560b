"""Jobs with more ranks than net.core.somaxconn, in a network namespace of their own."""

# test: unsanitized arg=local
# test: unsanitized arg=tcp
# test: unsanitized arg=hydra
# test: unsanitized arg=openmpi
import os
import shutil
import subprocess
import sys

RANK_COUNT = 12
SETUP = "ip link set lo up && echo 4 >/proc/sys/net/core/somaxconn"
NAMESPACE = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", f'{SETUP} && "$@"', "sh"]
# The launcher, its extra environment, and the seconds that rank 0 stays outside MPI.
CASES = {
    "local": (["mpiexec"], {}, 0),
    "tcp": (
        ["mpiexec"],
        {"TUTTI_PRETEND_HOSTS": f"{RANK_COUNT}", "TUTTI_NETWORK": "tcp", "TUTTI_HOST_TIMEOUT": "2"},
        4,
    ),
    "hydra": (["mpiexec.hydra", "-hosts", "127.0.0.1"], {}, 0),
    "openmpi": (["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe"], {}, 0),
}

os.environ["PATH"] += ":/usr/sbin"
launcher, variables, busy_seconds = CASES[sys.argv[1]]
if not all(map(shutil.which, [launcher[0], "unshare", "ip"])):
    sys.exit(77)
if subprocess.run([*NAMESPACE, "true"]).returncode != 0:
    sys.exit(77)
program = [os.environ["TEST_HELPERS"] + "/busy_receiver", str(busy_seconds)]
output = subprocess.check_output(
    [*NAMESPACE, "timeout", "-k", "2", "40", *launcher, "-n", str(RANK_COUNT), *program],
    env=os.environ | variables,
    text=True,
)
assert int(output) == sum(range(RANK_COUNT)), output
