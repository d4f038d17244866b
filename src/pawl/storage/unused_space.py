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
_PAGE_HEADER = 8
_TABLE_LEAF = 13
"""The first byte of a SQLite page that holds table rows. Only such pages can keep deleted text.

Indexes hold only ids, and `secure_delete` zeroes the other pages whole.
"""


def read_unused_space(path: Path) -> bytes | None:
    """Return the non-zero bytes in the unused space of a SQLite file's pages, or None if it cannot be read."""
    done = subprocess.run((sys.executable, "-I", __file__, path), capture_output=True)
    return None if done.returncode else done.stdout


def _gaps(path: Path) -> Iterator[bytes]:
    """Yield the unused bytes of each SQLite page of rows, which lie between its cell pointers and its cells.

    The first page is skipped, as it holds only the schema.
    """
    with path.open("rb") as file:
        [size] = struct.unpack_from(">H", file.read(_FILE_HEADER), 16)
        size = file.seek(65_536 if size == 1 else size)
        while len(page := file.read(size)) == size:
            if page[0] == _TABLE_LEAF:
                cells, content = struct.unpack_from(">HH", page, 3)
                yield page[_PAGE_HEADER + 2 * cells : content or size].strip(b"\0")


if __name__ == "__main__":
    sys.stdout.buffer.write(b"\0".join(filter(None, _gaps(Path(sys.argv[1])))))
