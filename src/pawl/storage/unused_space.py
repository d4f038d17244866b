"""Reading the unused space in the pages of a SQLite file, where a row that has moved can leave a copy of itself.

The file is read by a child process, which runs this module. A process that opens and closes a database file loses
all the locks that SQLite holds on it, which can corrupt the database.
"""

import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_FILE_HEADER = 100
_PAGE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}
"""The size of a b-tree page's header, by the page's first byte. Other pages are zeroed whole by `secure_delete`."""


def read_unused_space(path: Path) -> bytes | None:
    """Return what the unused space holds, less its zeros, or None if the file cannot be read."""
    done = subprocess.run((sys.executable, "-I", __file__, path), capture_output=True)
    return None if done.returncode else done.stdout


def _gaps(path: Path) -> Iterator[bytes]:
    """Yield the space between the cell pointers and the cells of each page. The first page has only the schema."""
    with path.open("rb") as file:
        [size] = struct.unpack_from(">H", file.read(_FILE_HEADER), 16)
        size = file.seek(65_536 if size == 1 else size)
        while len(page := file.read(size)) == size:
            if header := _PAGE_HEADERS.get(page[0]):
                cells, content = struct.unpack_from(">HH", page, 3)
                yield page[header + 2 * cells : content or size].strip(b"\0")


if __name__ == "__main__":
    sys.stdout.buffer.write(b"\0".join(filter(None, _gaps(Path(sys.argv[1])))))
