"""Every kind of input as ordered loads of numeric rows."""

from bfr_gpu.sources.base import Load, Source
from bfr_gpu.sources.files import spool_stdin
from bfr_gpu.sources.opening import is_read_once, open_source
from bfr_gpu.sources.paths import list_shards

__all__ = ["Load", "Source", "is_read_once", "list_shards", "open_source", "spool_stdin"]
