"""The memory limit for a table."""

import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

_DEFAULT_FRACTION = 0.5  # of the available memory
_MIN_DEFAULT_LIMIT = 1 << 24  # bytes, since a cgroup may be at its limit
# By the controller in /proc/self/cgroup, which is "" in v2: the limit, usage and page cache's keys.
_CGROUP_KEYS = {
    "": ("memory.max", "memory.current", "(?:in)?active_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_(?:in)?active_file"),
}


def get_default_memory_limit(root: Path = Path("/")) -> int:
    """Return half of the bytes that are available to this process. `root` holds /proc and /sys."""
    available = min([psutil.virtual_memory().available, *_iter_cgroup_available_bytes(root)])
    return max(int(_DEFAULT_FRACTION * available), _MIN_DEFAULT_LIMIT)


def _iter_cgroup_available_bytes(root: Path) -> Iterator[int]:
    """Yield the unused bytes of each limited cgroup that contains this process."""
    memberships = re.findall(r"^\d+:(memory|):/(.*)", _read_text(root / "proc/self/cgroup"), re.M)
    for controller, path in memberships:
        limit_file, usage_file, cache_key = _CGROUP_KEYS[controller]
        # A container may mount its own cgroup as the top, and then only that ancestor exists.
        for group in (Path(path), *Path(path).parents):
            directory = root / "sys/fs/cgroup" / controller / group
            if (limit := _read_text(directory / limit_file)).isdigit():
                statistics = _read_text(directory / "memory.stat")
                reclaimable = sum(map(int, re.findall(rf"^{cache_key} (\d+)", statistics, re.M)))
                yield int(limit) - max(
                    int(_read_text(directory / usage_file) or 0) - reclaimable, 0
                )


def _read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def parse_memory_size(memory: str | int) -> int:
    """Return the bytes in a size such as "2GB" or "512MiB". An integer is a number of bytes."""
    if isinstance(memory, int) and memory > 0:
        return memory
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?)b?|b)", str(memory).strip().lower())
    if not (match and float(match[1])):
        raise FoldwiseError(
            f"--memory (memory= in Python) must be a size such as 2GB or 500MB, not "
            f"{quote_text(memory)}."
        )
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
