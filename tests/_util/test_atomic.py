import errno
import os

import pytest

from rootpval._util.atomic import abandoned_target, replacing


def test_new_file_has_normal_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with replacing(tmp_path / ("n" * 250)) as temporary:
        temporary.write_text("new")
        assert temporary.parent == tmp_path.resolve()
        assert abandoned_target(temporary.name).startswith("nnn")
    assert (tmp_path / ("n" * 250)).stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert len(list(tmp_path.iterdir())) == 2


def test_link_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("interrupted", [True, False])
def test_failure_leaves_the_old_file(tmp_path, monkeypatch, interrupted):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    target = tmp_path / "target"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt if interrupted else OSError), replacing(target) as temporary:
        temporary.write_text("new")
        if interrupted:
            raise KeyboardInterrupt
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_only_regular_files_are_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"), replacing(tmp_path / "pipe"):
        pass
