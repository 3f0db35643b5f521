"""The file formats, and how a file's first bytes tell them apart."""

import os

from bfr_gpu.sources.files import File, FileShard
from bfr_gpu.sources.formats.chunked import Hdf5Shard, ZarrShard
from bfr_gpu.sources.formats.ipc import ArrowFileShard, ArrowStreamShard, OldFeatherShard
from bfr_gpu.sources.formats.npy import NpyShard
from bfr_gpu.sources.formats.parquet import ParquetShard
from bfr_gpu.sources.formats.text import TextShard

_BY_MAGIC: dict[bytes, type[FileShard]] = {
    b"\x93NUMPY": NpyShard,
    b"PAR1\x15": ParquetShard,
    b"ARROW1\0": ArrowFileShard,
    b"FEA1\0": OldFeatherShard,
    b"\xff\xff\xff\xff": ArrowStreamShard,
    b"\x89HDF": Hdf5Shard,
}
# For files that are damaged, or whose signature is further in.
_BY_SUFFIX: dict[str, type[FileShard]] = {
    ".npy": NpyShard,
    ".parquet": ParquetShard,
    ".arrow": ArrowStreamShard,
    ".feather": ArrowStreamShard,
    ".h5": Hdf5Shard,
    ".hdf5": Hdf5Shard,
}


def open_shard(file: File) -> FileShard:
    if file.is_folder():
        return ZarrShard(file)
    with file.open() as stream:
        head = stream.read(8)
    default = _BY_SUFFIX.get(os.path.splitext(file.name)[1].lower(), TextShard)
    kind = next((kind for magic, kind in _BY_MAGIC.items() if head.startswith(magic)), default)
    if not file.seekable and kind not in (TextShard, ArrowStreamShard):
        raise ValueError(
            f"Only text and Arrow streams can be read from {file.name}. Save it to a file first."
        )
    return kind(file)
