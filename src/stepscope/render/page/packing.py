"""The bytes in which data reaches the browser. `front/lib/parts.js` reads them back."""

import gzip
import json
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Section = dict[str, Any]  # Values for JSON, and numpy columns, which become typed arrays.
_MOST_PACKED_TIGHTLY = 10_000_000  # Bytes. More would take seconds, for a few percent.


def pack(*sections: Section) -> bytes:
    """Gzip of a header's length, that header as JSON, and then each column."""
    header = []
    columns: list[bytes] = []
    for section in sections:
        arrays = {name: value for name, value in section.items() if isinstance(value, np.ndarray)}
        fields = {name: value for name, value in section.items() if name not in arrays}
        header.append([fields, [(name, array.dtype.name, array.size) for name, array in arrays.items()]])
        columns.extend(map(_by_byte_position, arrays.values()))
    text = _json(header)
    content = b"".join([len(text).to_bytes(4, "little"), text, *columns])
    return gzip.compress(content, compresslevel=6 if len(content) < _MOST_PACKED_TIGHTLY else 2, mtime=0)


def _json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A file name that is not UTF-8.
        return json.dumps(msgspec.to_builtins(value)).encode()


def _by_byte_position(column: NDArray[Any]) -> bytes:
    """All first bytes, then all second ones, and so on: the high bytes are alike, and then compress to nothing."""
    little = np.ascontiguousarray(column, dtype=column.dtype.newbyteorder("<")).reshape(-1)
    return little.view(np.uint8).reshape(-1, column.itemsize).T.tobytes()
