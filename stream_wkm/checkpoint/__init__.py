"""State to and from disk. A checkpoint is one file, and a daemon keeps numbered ones in a folder."""

from stream_wkm.checkpoint.encoding import CheckpointError, DamagedCheckpoint, pack, unpack
from stream_wkm.checkpoint.file import Checkpoint, Snapshot, sync_folder
from stream_wkm.checkpoint.folder import Folder, load, owns, save, stamp

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "DamagedCheckpoint",
    "Folder",
    "Snapshot",
    "load",
    "owns",
    "pack",
    "save",
    "stamp",
    "sync_folder",
    "unpack",
]
