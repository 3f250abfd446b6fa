"""One writer to a folder, whatever its file system can lock."""

import concurrent.futures
import fcntl
import os
import socket
import threading
import time

import pytest

from evenstep.base.errors import UserError
from evenstep.base.files import locking, storage


def refuse(*_):
    raise OSError(524, "Unknown error 524")


@pytest.fixture(params=["local", "flock of one node", "no flock", "bucket"])
def folder(request, tmp_path, monkeypatch):
    if "flock" in request.param:
        monkeypatch.setattr(fcntl, "flock", refuse if request.param == "no flock" else lambda *_: None)
    storage.make_folder(path := f"ram://{tmp_path.name}" if request.param == "bucket" else str(tmp_path))
    return path


def test_a_live_holder_blocks_and_leaves_nothing(folder):
    with locking.locked(folder), pytest.raises(UserError, match=r"in use .*\(process"), locking.locked(folder):
        pass
    assert storage.list_names(folder) == []


def test_of_two_that_take_over_from_a_dead_host_one_wins(folder):
    storage.write_atomically(f"{folder}/{locking.LEASE_NAME}", b"process 1 on a host that is gone\nabc 7")
    start = threading.Barrier(2)

    def hold(_):
        start.wait()
        try:
            with locking.locked(folder):
                time.sleep(1.2)
        except UserError:
            return False
        return True

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(hold, range(2))) == [False, True]


def test_a_holder_that_died_on_this_host_is_not_waited_for(tmp_path, capsys):
    (tmp_path / locking.LEASE_NAME).write_text(f"process {2**22 + 1} on {socket.gethostname()}\nabc 7")
    with locking.locked(str(tmp_path)):
        assert f"process {os.getpid()} " in (tmp_path / locking.LEASE_NAME).read_text()
    assert not capsys.readouterr().err


def test_a_holder_that_was_taken_for_dead_stops_and_leaves_the_new_lease(tmp_path):
    with locking.locked(str(tmp_path)) as lease:
        lease.confirm()
        (tmp_path / locking.LEASE_NAME).write_text("process 5 on other\nabc 1")
        with pytest.raises(UserError, match="process 5 on other"):
            lease.confirm()
    assert (tmp_path / locking.LEASE_NAME).exists()


def test_a_lock_file_of_another_program_stays_as_it_is(tmp_path):
    (tmp_path / ".lock").write_text("theirs")
    with locking.locked(str(tmp_path)):
        pass
    assert (tmp_path / ".lock").read_text() == "theirs"
