import psutil
import pytest

from foldwise.data.memory import get_default_memory_limit

MIB = 1 << 20
V1_NAMES = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
V2_NAMES = "memory.max", "memory.current", "inactive_file"


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{content}\n")


@pytest.mark.parametrize("limited_group", ["", "jobs", "jobs/7"])
@pytest.mark.parametrize(
    ("line", "mount", "names", "unlimited"),
    [("0::/jobs/7", "", V2_NAMES, "max"), ("4:memory:/jobs/7", "memory", V1_NAMES, 2**63 - 4096)],
)
def test_the_tightest_cgroup_sets_the_limit(tmp_path, limited_group, line, mount, names, unlimited):
    write_file(tmp_path / "proc/self/cgroup", f"1:cpu:/\n{line}")
    top = tmp_path / "sys/fs/cgroup" / mount
    write_file(top / "jobs/7" / names[0], unlimited)
    write_file(top / limited_group / names[0], 200 * MIB)
    write_file(top / limited_group / names[1], 150 * MIB)
    write_file(top / limited_group / "memory.stat", f"anon 5\n{names[2]} {30 * MIB}")
    assert get_default_memory_limit(tmp_path) == (200 - 150 + 30) * MIB // 2


def test_without_cgroups_the_limit_is_half_of_the_available_memory(tmp_path):
    expected = psutil.virtual_memory().available / 2
    assert get_default_memory_limit(tmp_path) == pytest.approx(expected, rel=0.5)
