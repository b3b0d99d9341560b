"""Programs under srun, and mpiexec inside an allocation, on a real Slurm with two nodes."""

# test: timeout=120 unsanitized
import os
import subprocess
from pathlib import Path

from harness import (
    BOOTSTRAP_TEST,
    SCRIPTED_RANK,
    check_cleared_environment,
    enter_namespaces,
    get_sorted_lines,
    make_hello_lines,
    run_command,
    run_tests,
    wait_until,
)

SLURM_CONFIG = """ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/%n
SlurmctldPidFile=/run/controller.pid
SlurmdPidFile=/run/%n.pid
TmpFS=/run/tmp
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_min_interval=0
MailProg=/bin/true
NodeName=n1 NodeAddr=127.0.0.1 Port=7001 CPUs=16
NodeName=n2 NodeAddr=127.0.0.1 Port=7002 CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""


def start_slurm():
    Path("/run/slurm.conf").write_text(SLURM_CONFIG)
    Path("/run/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    os.environ["SLURM_CONF"] = "/run/slurm.conf"
    # Slurm resolves no name while loopback is the only interface.
    script = """hostname localhost
        ip link add spare up type bridge; ip address add 10.9.0.1/24 dev spare
        cd /run; mkdir state tmp n1 n2; mungekey -c -k /run/munge.key
        munged -S /run/munge.socket --key-file /run/munge.key --pid-file /run/munge.pid \
            --seed-file /run/munge.seed --log-file /run/munge.log --origin 127.0.0.1
        slurmctld -D >controller.log 2>&1 &
        until ss -ltn | grep -q :6817; do sleep 0.02; done
        for node in n1 n2; do
            unshare --uts --mount sh -c "hostname $node; mount -t tmpfs tmpfs tmp
                exec slurmd -D -N $node" >$node.log 2>&1 &
        done"""
    subprocess.run(["sh", "-ec", script], check=True, timeout=30)
    wait_until(lambda: run_command("sinfo", "-ho", "%T").stdout == "idle\n")


def check_direct_start(protocol, **options):
    srun = ["srun", f"--mpi={protocol}", "-N2", "--ntasks-per-node=2", "-mcyclic"]
    assert run_command(*srun, BOOTSTRAP_TEST, **options).stdout == "0 1 0 1\n"
    assert get_sorted_lines(
        run_command(*srun, SCRIPTED_RANK, "hello", **options)
    ) == make_hello_lines(4)


def test_pmi1():
    check_direct_start("pmi2", env={"PMI_VERSION": "1"})


def test_pmi2():
    check_direct_start("pmi2")


def test_pmix():
    if "pmix" in run_command("sh", "-c", "srun --mpi=list 2>&1").stdout:
        check_direct_start("pmix")


def test_cleared_environment():
    check_cleared_environment(["srun", "--mpi=pmi2", "-N1", "-n2"], 2)


def check_batch_singleton(name, script, submitter=()):
    """Submit `script` once, from `submitter` if that is an srun command."""
    output_path = Path(f"/run/{name}.out")
    sbatch = ["sbatch", f"--output={output_path}", "--wrap", script]
    run_command(*submitter, "sh", "-c", '[ "$SLURM_PROCID" = 1 ] || "$@"', "sh", *sbatch)
    wait_until(lambda: output_path.exists() and output_path.read_text())
    assert output_path.read_text().splitlines() == make_hello_lines(1), output_path.read_text()


def test_batch_script_runs_a_singleton():
    check_batch_singleton("cleared", f"exec env -i {SCRIPTED_RANK} hello")


def test_batch_script_ignores_variables_of_submitting_step():
    for protocol in "none", "pmi2":
        srun = ["srun", f"--mpi={protocol}", "-N1", "-n2"]
        check_batch_singleton(protocol, f"{SCRIPTED_RANK} hello; true", srun)


def test_allocation_runs_a_singleton():
    for wrapper in [], ["env", "-i"]:
        result = run_command("salloc", "--quiet", "-n2", *wrapper, SCRIPTED_RANK, "hello")
        assert get_sorted_lines(result) == make_hello_lines(1)


def test_interactive_shell_runs_a_singleton():
    script = f"""[ "$SLURM_PROCID" = 0 ] || exit 0
        exec >/run/pty.out 2>/run/pty.err
        {SCRIPTED_RANK} hello
        ! srun --overlap --mpi=none -n2 {SCRIPTED_RANK} hello"""
    _, terminal_fd = os.openpty()
    srun = ["srun", "--mpi=none", "-N1", "-n2", "--pty", "sh", "-c", script]
    subprocess.run(srun, stdin=terminal_fd, stdout=terminal_fd, check=True, timeout=40)
    assert Path("/run/pty.out").read_text().splitlines() == make_hello_lines(1)
    assert "one of several" in Path("/run/pty.err").read_text()


def test_child_of_rank_with_preloaded_library():
    srun = ["srun", "--mpi=pmi2", "-N1", "-n2", "env", "LD_PRELOAD=libm.so.6"]
    result = run_command(*srun, SCRIPTED_RANK, "child")
    assert get_sorted_lines(result) == sorted(make_hello_lines(2) + 2 * make_hello_lines(1))


def test_dead_rank():
    result = run_command(
        "srun", "--mpi=pmi2", "-N1", "-n2", SCRIPTED_RANK, "raise", "1", "9", status=None
    )
    assert "rank 0: waits for rank 1, which has exited" in result.stderr


def test_no_protocol():
    result = run_command("srun", "--mpi=none", "-n2", SCRIPTED_RANK, "hello", status=None)
    assert "one of several" in result.stderr and result.stdout == ""


def test_allocation():
    script = f"hostname; {BOOTSTRAP_TEST}; cat"
    salloc = ["salloc", "--quiet", "-N2", "--ntasks-per-node=2"]
    result = run_command(*salloc, "mpiexec", "sh", "-c", script, input="a\0b\n")
    assert get_sorted_lines(result) == ["0 0 1 1", "a\0b", "n1", "n1", "n2", "n2"]


enter_namespaces("munged", "slurmctld", "slurmd", "srun")
start_slurm()
run_tests(globals())
