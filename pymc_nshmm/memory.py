"""Refuse work that memory cannot hold, before the system ends the process for it."""

from contextlib import suppress
from pathlib import Path

import psutil

SMALL = 10**8  # bytes; to ask the system about less would cost a noticeable share of the work

CONTAINER_LIMITS = [
    Path("/sys/fs/cgroup", f) for f in ("memory.max", "memory/memory.limit_in_bytes")
]


def available_memory(processes: int = 1) -> float:
    """The bytes that each of this many processes can still take."""
    process = psutil.Process()
    used, available = process.memory_info(), psutil.virtual_memory().available
    for limit in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is none, or it reads "max"
            available = min(available, int(limit.read_text()) - used.rss)
    available /= processes
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        available = min(available, cap - used.vms)
    return max(available, 0.0)


def readable(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def refusal(job: str, needed: float, available: float, remedy: str) -> str:
    return f"{job} needs {readable(needed)}, and {readable(available)} are free. {remedy}"


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Raise MemoryError unless this many more bytes are free."""
    if needed > SMALL and needed > (available := available_memory()):
        raise MemoryError(refusal(job, needed, available, remedy))
