"""The files that trials read. Each is read once, named by its content, and travels with its job."""

import hashlib
from pathlib import Path
from typing import Any

from drivers.errors import InputError

MAX_BYTES = 2 * 2**30
# The keys, of an experiment or a bench file, whose value is a path from that file's folder.
FILE_KEYS = ("cell_table", "true_cell_table")

# A job's files: the digest of each, by its path in the job's own folder.
Files = dict[str, str]


def names_a_file(key: str, value: Any) -> bool:
    """Whether a setting, by its plain or dotted key, is a path."""
    return isinstance(value, str) and key.lower().rpartition(".")[2] in FILE_KEYS


class Inputs:
    """The content of every file of one study. A file that changes meanwhile changes no trial."""

    def __init__(self) -> None:
        self.content: dict[str, bytes] = {}
        self._digests: dict[Path, str] = {}
        self._bytes = 0

    def add(self, path: Path) -> str:
        """Read a file, and give its digest."""
        if path not in self._digests:
            self._bytes += path.stat().st_size
            if self._bytes > MAX_BYTES:
                raise InputError(
                    f"{path}: a study's files are at most {MAX_BYTES >> 30} GiB in all"
                )
            content = path.read_bytes()
            self._digests[path] = hashlib.sha256(content).hexdigest()
            self.content[self._digests[path]] = content
        return self._digests[path]

    def packed(self, tables: Any, folder: Path, files: Files, key: str = "") -> Any:
        """`tables` with each path replaced by one in the job's folder, which `files` gains."""
        if isinstance(tables, dict):
            return {k: self.packed(value, folder, files, k) for k, value in tables.items()}
        if isinstance(tables, list):
            return [self.packed(value, folder, files, key) for value in tables]
        if not names_a_file(key, tables):
            return tables
        digest = self.add(folder / tables)
        name = digest + Path(tables).suffix
        files[name] = digest
        return name

    def tree(self, folder: Path, under: str) -> Files:
        """Every file below `folder`, to be laid out below `under`."""
        return {
            f"{under}/{path.relative_to(folder).as_posix()}": self.add(path)
            for path in sorted(folder.rglob("*"))
            if path.is_file() and not path.name.startswith(".")
        }
