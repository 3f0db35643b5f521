"""The file formats, and how a file's first bytes tell them apart."""

from bfr_gpu.sources.files import File, FileShard
from bfr_gpu.sources.formats.npy import NpyShard
from bfr_gpu.sources.formats.parquet import ParquetShard


def open_shard(file: File) -> FileShard:
    with file.open() as stream:
        return ParquetShard(file) if stream.read(4) == b"PAR1" else NpyShard(file)
