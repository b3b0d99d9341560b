"""inject_faults.py PART PARTS [PATTERN]: a job ends cleanly whichever call fails.

Counts the allocations and system calls of a normal job, and partitions them at random into PARTS,
numbered from 0. Each call of PART then fails in a job of its own. PATTERN filters the injections.
"""
# test: arg=0 arg=300 unsanitized

import collections
import errno
import re
import struct
import sys
import tempfile
from pathlib import Path

from harness import HELPERS, RANK_COUNT, TRANSPORTS, Job, make_generator

ENTRY = struct.Struct("32s4i")  # as in fault_injector.c
MAX_CALLS, MAX_PROCESSES, PERMANENT = 128, 8, 2**31 - 1

# How often these are called depends on timing, and has no bound.
POLLS = {"epoll_wait", "poll", "ppoll", "recv", "recvmsg"}
MAX_POLLS = 100
INTERRUPTIBLE = POLLS | {
    "read",
    "write",
    "pread",
    "pwrite",
    "send",
    "sendmsg",
    "accept4",
    "fallocate",
}
ALLOCATIONS = {"malloc", "calloc", "realloc", "aligned_alloc", "mmap"}
DESCRIPTOR_CALLS = {
    "open",
    "fopen",
    "opendir",
    "socket",
    "socketpair",
    "accept4",
    "pipe2",
    "memfd_create",
}

Injection = collections.namedtuple(
    "Injection", "transport process call slot first last error_number"
)


def run_job(transport, injection=None):
    call_table = bytearray(ENTRY.size * MAX_CALLS * MAX_PROCESSES)
    if injection:
        ENTRY.pack_into(call_table, injection.slot * ENTRY.size, b"", 0, *injection[-3:])
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(call_table)
        preload = str(HELPERS / "libfault_injector.so")
        job = Job(
            transport, LD_PRELOAD=preload, FAULT_INJECTOR_TABLE=file.name, MALLOC_PERTURB_="165"
        )
        fault = job.finish()
        entries = list(ENTRY.iter_unpack(file.read()))
    if not fault and job.status == 0 and job.output.count("is done\n") != RANK_COUNT:
        fault = "lost output"
    return job, fault, entries


def list_failure_modes(call, number):
    """Yield (last, error_number): a call fails once, or a resource is exhausted permanently."""
    if call != "epoll_wait":
        yield number, errno.ENOMEM
    if call in INTERRUPTIBLE:
        yield number, errno.EINTR
    if call in DESCRIPTOR_CALLS or (call in ALLOCATIONS and number % 8 == 1):
        yield PERMANENT, errno.EMFILE if call in DESCRIPTOR_CALLS else errno.ENOMEM


def list_injections(transport):
    job, fault, entries = run_job(transport)
    assert not fault and job.status == 0, (fault, job.errors)
    for slot, (name, count, *_) in enumerate(entries):
        call = name.rstrip(b"\0").decode()
        process = f"rank {slot // MAX_CALLS - 1}" if slot >= MAX_CALLS else "mpiexec"
        for number in range(1, 1 + (min(count, MAX_POLLS) if call in POLLS else count)):
            for last, error_number in list_failure_modes(call, number):
                yield Injection(transport, process, call, slot, number, last, error_number)


def run_injection(injection):
    job, fault, entries = run_job(injection.transport, injection)
    if not fault and job.status and injection.error_number == errno.EINTR:
        fault = "aborted by EINTR"
    if fault:
        print(f"{fault}, status {job.status}: {injection}\n{job.errors}", flush=True)
        return "faults"
    if entries[injection.slot][1] < injection.first:
        return "not reached"
    return "ended cleanly" if job.status else "succeeded"


def main(part, parts, pattern=""):
    injections = [injection for transport in TRANSPORTS for injection in list_injections(transport)]
    outcomes = collections.Counter(
        run_injection(injection)
        for injection in injections
        if make_generator(injection).randrange(parts) == part and re.search(pattern, str(injection))
    )
    print(f"{outcomes.total()} of {len(injections)} injections: {dict(outcomes)}")
    assert outcomes.total() > outcomes["not reached"] and not outcomes["faults"]


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
