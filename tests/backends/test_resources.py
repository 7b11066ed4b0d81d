from backends.system.resources import available_memory, usable_cores


def test_a_containers_limits_count(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text(f"{2**30}\n")
    assert usable_cores(tmp_path) == 1
    assert available_memory(tmp_path) < 2**30


def test_max_means_no_limit(tmp_path):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == unlimited
