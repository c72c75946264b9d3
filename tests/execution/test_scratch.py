"""A run's folder holds scans, so it must be private, and must not outlast the run."""

import subprocess
import sys
import tempfile

import pytest
from conftest import run_in_process

from capsbench import InputError
from capsbench.execution import in_process, private
from capsbench.execution.private import sweep_homes
from capsbench.execution.scratch import remove_run_folder, run_folder
from clusters import run_folders

HOLDER = """\
import sys, tempfile
from capsbench.execution.scratch import run_folder

tempfile.tempdir = sys.argv[1]
(run_folder("a") / "scan").touch()
print(flush=True)
input()
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(private, "SHORT_TEMPORARY_ROOT", folder)
    return folder


def test_a_folder_is_swept_only_when_its_processes_and_its_run_are_dead(temporary):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, temporary], **pipes) as holder:
        holder.stdout.readline()
        sweep_homes()
        holder.kill()
    sweep_homes(live_runs=["a"])
    (folder,) = run_folders(temporary)
    assert (folder / "scan").exists() and folder.stat().st_mode & 0o777 == 0o700
    sweep_homes()
    assert not folder.exists()


def test_a_sweep_takes_a_run_folder_without_its_lock_but_no_other_folder(temporary):
    folder = run_folder("a")
    remove_run_folder("a")
    (folder / "written late").mkdir(parents=True)
    (checkout := temporary / "capsbench-main").mkdir()
    sweep_homes()
    assert list(temporary.iterdir()) == [checkout] and not list(checkout.iterdir())


def test_a_link_in_the_folders_place_is_neither_used_nor_emptied(temporary, tmp_path):
    folder = run_folder("a")
    remove_run_folder("a")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "notes").touch()
    folder.symlink_to(elsewhere)
    with pytest.raises(InputError, match="not a folder of yours"):
        run_folder("a")
    remove_run_folder("a")
    sweep_homes()
    assert list(elsewhere.iterdir()) == [elsewhere / "notes"]


def test_an_interrupted_run_in_this_process_removes_its_folder(study, temporary, monkeypatch):
    def run_task(task, store, worker, progress):
        assert run_folders(temporary) == [worker.scratch]
        (worker.scratch / "scan").touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(in_process, "run_task", run_task)
    with pytest.raises(KeyboardInterrupt):
        run_in_process(study())
    assert not run_folders(temporary)
