import errno
import os

import pytest

from deepbox_d2 import InputError
from deepbox_d2.files import list_files_recursively, write_text


def test_write_text_keeps_permissions_of_replaced_file(tmp_path):
    path = tmp_path / "private.json"
    path.touch(0o600)
    write_text(path, "[]")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("[]", 0o600)


def test_list_files_recursively_rejects_unreadable_directory(tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir()
    scan_directory = os.scandir

    def deny_access(path):  # Permissions do not restrict the root user.
        if path.endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", deny_access)
    with pytest.raises(InputError, match="locked: the directory cannot be listed"):
        list_files_recursively(tmp_path, (".jpg",))
