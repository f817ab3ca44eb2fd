"""`colonnade serve --reload`: each worker loads the files that it serves again when they change."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from colonnade.errors import ColonnadeError
from colonnade.objects import Object, is_object_url

LOOK_EVERY_S = 1.0


class Reloader:
    """Watches `files`, and the modules in `folder` that they import. Make it before the first load."""

    def __init__(self, files: Iterable[Path], folder: Path) -> None:
        self._folder = f"{folder.resolve()}{os.sep}"
        self._loaded = self._seen = _stamps(files)

    def start(self, load: Callable[[], None], failed: Callable[[str], None]) -> None:
        def watch() -> None:
            while True:
                self.look(load, failed)
                time.sleep(LOOK_EVERY_S)

        threading.Thread(target=watch, name="colonnade-reload", daemon=True).start()

    def look(self, load: Callable[[], None], failed: Callable[[str], None]) -> None:
        """Load the files if they have changed. One that changed since the last look may be half written."""
        self._watch_modules()
        seen, self._seen = self._seen, _stamps(self._loaded)
        if self._seen != seen or seen == self._loaded:
            return
        self._loaded = dict(seen)
        for name in self._modules():
            # Its cached code would hide an edit that kept the file's size and its second.
            if cached := getattr(sys.modules.pop(name), "__cached__", None):
                with suppress(OSError):
                    Path(cached).unlink()
        try:
            load()
        except ColonnadeError as error:
            failed(str(error))
        except BaseException as error:  # noqa: BLE001 - The user's code can raise anything, or exit.
            failed(repr(error))
        self._watch_modules()

    def _watch_modules(self) -> None:
        self._loaded = _stamps(self._modules().values()) | self._loaded

    def _modules(self) -> dict[str, Path]:
        """The imported modules of the folder, apart from those of any Python that is installed in it."""
        installed = tuple(f"{Path(prefix).resolve()}{os.sep}" for prefix in (sys.prefix, sys.base_prefix))
        inside, found = tuple(each for each in installed if each.startswith(self._folder)), {}
        for name, module in list(sys.modules.items()):
            file = str(getattr(module, "__dict__", {}).get("__file__"))
            is_own = file.startswith(self._folder) and not file.startswith(inside)
            if is_own and name.partition(".")[0] not in ("colonnade", "__main__", "__mp_main__"):
                found[name] = Path(file)
        return found


def stamp_of(file: Path) -> object:
    """What changes when a file does. None if there is no such file."""
    try:
        if is_object_url(file):
            return (found := Object.at(file).stat()) and found.etag
        status = file.stat()
    except (OSError, ColonnadeError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _stamps(files: Iterable[Path]) -> dict[Path, object]:
    return {file: stamp_of(file) for file in files}
