"""A text file's bytes as blocks of whole lines, whatever its packing, encoding and line ends."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import numpy as np
from charset_normalizer import from_bytes

from evenfed.data.tables import limits
from evenfed.errors import InputError, shown

BLOCK = 2_000_000
_USUAL = ["utf_8", "utf_16", "cp1252"]  # a table has too few words to tell more code pages apart


def text_blocks(path: Path, encoding: str) -> Iterator[str]:
    """The file's text, in blocks that each end with a newline."""
    line = f"A line of {path}"
    try:
        with path.open("rb") as packed, _opened(packed, encoding, "strict") as file:
            while block := file.read(BLOCK):
                rest = file.readline(limits.LINE_LENGTH + 1)
                limits.check(len(rest), limits.LINE_LENGTH, line, "characters", "Is it a table?")
                # Byte-order marks come with joined files, NULs with padded ones, Ctrl-Z with DOS.
                block = (block + rest).replace("\ufeff", "").replace("\0", "").rstrip("\x1a")
                yield block if block.endswith("\n") else block + "\n"
    except UnicodeError:
        raise InputError(
            f"{path}, line {first_bad_line(path, encoding)}: the text is not valid {encoding}. "
            "Save the file as UTF-8, or pass --encoding."
        ) from None


def _unpacked(file: BinaryIO) -> BinaryIO:
    is_gzip = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzip else file


def _opened(packed: BinaryIO, encoding: str, errors: str) -> TextIO:
    try:
        return io.TextIOWrapper(_unpacked(packed), encoding, errors)
    except (LookupError, ValueError):
        raise InputError(f"--encoding cannot be {shown(encoding)}. Try utf-8, utf-16 or cp1252.") from None


def scan(path: Path) -> tuple[int, bytes]:
    """The file's lines and a sample for `find_encoding`, from a pass that refuses a huge file cheaply.

    The sample is the file's start and its first block that is not ASCII.
    """
    size = lines = 0
    sample = bytearray()
    try:
        with path.open("rb") as packed, _unpacked(packed) as file:
            while block := file.read(BLOCK):
                size += len(block)
                breaks = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))  # quicker than count
                lines += int(breaks) or block.count(b"\r")
                limits.check_unpacked(str(path), packed.tell(), size)
                limits.check_shape(str(path), lines - 1, 1)
                if sample.isascii():
                    sample[4096:] = block
                    # It must not end inside a character.
                    while not sample[-2:].isascii() and len(sample) < 2 * BLOCK and (more := file.read(4)):
                        sample += more
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged or unfinished gzip file. Copy or pack it again.") from None
    return lines, bytes(sample)


def find_encoding(sample: bytes, path: Path) -> str:
    # The library decodes all of the sample. Its scores are made for prose and mislead on cells, so they only
    # tell UTF-16 from text padded with NULs. The byte order is that of the digits' and delimiters' NULs.
    wide = "utf_16_be" if sample[::2].count(0) > sample[1::2].count(0) else "utf_16_le"
    among, scored = ([wide, "utf_32", *_USUAL], 16) if b"\0" in sample else (_USUAL, 1)
    best = from_bytes(
        sample, steps=1, chunk_size=scored, threshold=math.inf, cp_isolation=among, preemptive_behaviour=False
    ).best()
    if best is None:
        raise not_text(str(path))
    return best.encoding.replace("_", "-")


def not_text(name: str) -> InputError:
    return InputError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252, nor Parquet or xlsx. "
        "Save the table in one of those forms, or pass --encoding."
    )


def first_bad_line(path: Path, encoding: str) -> int:
    """The first line that is not valid in `encoding`."""
    line = 1
    try:
        with path.open("rb") as packed, _opened(packed, encoding, "replace") as file:
            while block := file.read(BLOCK):
                good, damage, _ = block.partition("\ufffd")
                line += good.count("\n")
                if damage:
                    break
    except UnicodeError:  # UTF-16 that lacks its mark fails from the first byte
        pass
    return line
