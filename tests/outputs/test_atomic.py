import errno
import os

import pytest

from bfr_gpu.outputs.atomic import atomic_output, check_output


def test_the_file_appears_at_the_end_with_normal_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with atomic_output(tmp_path / "out") as file:
        file.write(b"new")
        assert not (tmp_path / "out").exists()
    assert (tmp_path / "out").read_bytes() == b"new"
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "out").touch(mode=0o600)
    with atomic_output(tmp_path / "out") as file:
        file.write(b"new")
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600


def test_an_interruption_leaves_the_old_file(tmp_path):
    (tmp_path / "out").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_output(tmp_path / "out") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="out: No space"), atomic_output(tmp_path / "out") as file:
        file.write(b"new")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_replaced(tmp_path, link):
    data = output = tmp_path / "data"
    data.write_bytes(b"input")
    if link:
        link(data, output := tmp_path / "link")
    with pytest.raises(ValueError, match="change the input"), atomic_output(output, [data]):
        pass
    assert data.read_bytes() == b"input"


def test_outputs_that_cannot_be_written_are_refused_early(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"folder .*missing does not exist"):
        check_output(tmp_path / "missing" / "out")
    with pytest.raises(ValueError, match="is a folder"):
        check_output(tmp_path)
    with pytest.raises(ValueError, match="local file"):
        check_output("memory://out")
