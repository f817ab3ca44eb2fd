"""The demo's folder: filled whole or not at all, and never over a file that the demo did not write."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from colonnade.contracts.files import spare_inputs
from colonnade.errors import UsageError

MARK = ".colonnade-demo"


@contextmanager
def filling(folder: Path, *, spare: str | None) -> Iterator[Path]:
    """Yield a draft folder that holds the definitions. Its files move to `folder` if the block succeeds."""
    created = [each for each in (folder, *folder.parents) if not each.exists()]
    if not created and not folder.is_dir():
        raise UsageError(f"{folder} is a file; name a folder with --out")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(prefix=".draft-", dir=folder) as name:
            draft = Path(name)
            (draft / MARK).write_text("`colonnade demo` replaces its files in this folder on every run.\n")
            (draft / "features.py").write_bytes(
                files("colonnade.demo").joinpath("definitions.py").read_bytes()
            )
            yield draft
            _move(draft, folder, spare)
            created.clear()
    finally:
        for each in created:
            each.rmdir()


def _move(draft: Path, folder: Path, spare: str | None) -> None:
    names = sorted(path.name for path in draft.iterdir())
    taken = [name for name in names if (folder / name).exists()]
    if taken and MARK not in taken:
        raise UsageError(f"{folder} has {', '.join(taken)} of its own; name another folder with --out")
    for name in taken:
        spare_inputs(folder / name, [spare])
    # A log left by an earlier database would be replayed into the new one.
    for leftover in ("colonnade.db-wal", "colonnade.db-shm"):
        (folder / leftover).unlink(missing_ok=True)
    for name in names:
        (draft / name).replace(folder / name)
