"""A trial's log, on a mount that only takes whole files."""

import errno
from pathlib import Path

from capsbench.execution.capture import captured
from capsbench.execution.progress import Progress
from capsbench.store.logs import Log


def test_a_log_reaches_a_folder_whose_files_cannot_be_edited(tmp_path, monkeypatch):
    log, usual_open = tmp_path / "mount/trial.log", Path.open

    def open_unless_to_edit(path, mode="r", *arguments, **options):
        if path.parent == log.parent and set(mode) & set("a+"):
            raise OSError(errno.EPERM, "Operation not permitted")
        return usual_open(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_to_edit)
    monkeypatch.setattr("faulthandler.enable", lambda *_, **__: None)
    with captured(log, tmp_path, progress := Progress()):
        progress.advance(7)
        print("hello")
    assert Log.read(log).step == 7 and Log.read(log).text.endswith("hello\n")
