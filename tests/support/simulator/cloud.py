"""A fake file-sync service. Each machine has its own eventually consistent replica of the folder.

Throughout this module, `data=None` means that the file is deleted.
"""

import errno
from itertools import count

from helix.sync.folder import Entry

_CONFLICT_NAME_FORMATS = ("{} (conflicted copy {}).{}", "{}.sync-conflict-{}.{}", "{} {}.{}")


class Cloud:
    """The server's copy of one folder. `history` lists every (name, data) that was ever stored."""

    def __init__(self, location, rng):
        self.location, self.rng = location, rng
        self.files, self.history, self.replicas = {}, [], []
        self.stamps = count(1)

    def put_file(self, name, data, sender=None):
        """Store or delete `name`, and queue its download on every replica except `sender`."""
        if data is None:
            self.files.pop(name, None)
        else:
            self.files[name] = data
            self.history.append((name, data))
        for replica in self.replicas:
            if replica is not sender:
                replica.pending_downloads[name] = None

    def create_conflict_copy(self, name, data):
        stem, _, suffix = name.rpartition(".")
        self.put_file(self.rng.choice(_CONFLICT_NAME_FORMATS).format(stem, next(self.stamps), suffix), data)

    def delete_all_files(self):
        for name in list(self.files):
            self.put_file(name, None)


class ReplicaFolder:
    """One machine's `Folder`. It calls `check_crash_point`, which may raise `SimulatedCrash`, before each access."""

    def __init__(self, cloud, check_crash_point):
        self.cloud, self.location, self._check_crash_point = cloud, cloud.location, check_crash_point
        # `pending_downloads` is a dict used as an ordered set, which keeps runs deterministic.
        self.files, self.pending_uploads, self.pending_downloads = {}, {}, dict.fromkeys(cloud.files)
        self.unreadable_names, self.is_mounted, self.is_disk_full = set(), True, False
        self.change_count = 0
        cloud.replicas.append(self)

    def list(self):
        self._check_crash_point()
        return {name: entry for name, (_, entry) in self.files.items()} if self.is_mounted else {}

    def read(self, name):
        self._check_crash_point()
        if name in self.unreadable_names:
            raise OSError(errno.EIO, "not downloaded")
        if name not in self.files or not self.is_mounted:
            raise FileNotFoundError(errno.ENOENT, "no such file")
        return self.files[name][0]

    def write(self, name, data):
        self._apply_change(name, data)
        return self.files[name][1]

    def delete(self, name):
        self._apply_change(name, None)

    def _apply_change(self, name, data):
        """Write or delete `name` locally and queue its upload, with a crash point before and after."""
        self._check_crash_point()
        if not self.is_mounted or (self.is_disk_full and data is not None):
            raise OSError(errno.ENOSPC, "no space left")
        self.change_count += 1
        self.set_local_file(name, data)
        self.pending_uploads[name] = data
        self._check_crash_point()

    def set_local_file(self, name, data):
        if data is None:
            self.files.pop(name, None)
        elif name not in self.files or self.files[name][0] != data:
            self.files[name] = data, Entry(len(data), str(next(self.cloud.stamps)))

    def _select_names(self, names, probability):
        """Return each of `names` with `probability`, in random order."""
        selected_names = [name for name in names if self.cloud.rng.random() < probability]
        self.cloud.rng.shuffle(selected_names)
        return selected_names

    def upload_changes(self, probability=1.0):
        """Upload each pending change with `probability`. One that conflicts with a remote change becomes a copy."""
        for name in self._select_names(self.pending_uploads, probability):
            data, remote_data = self.pending_uploads.pop(name), self.cloud.files.get(name)
            if name in self.pending_downloads and None not in (data, remote_data) and data != remote_data:
                self.cloud.create_conflict_copy(name, data)
            else:
                self.cloud.put_file(name, data, self)

    def download_changes(self, probability=1.0):
        """Download each remote change with `probability`, unless the file has a pending upload."""
        for name in self._select_names(self.pending_downloads, probability):
            if name not in self.pending_uploads:
                del self.pending_downloads[name]
                self.set_local_file(name, self.cloud.files.get(name))

    def clear_faults(self):
        self.unreadable_names, self.is_mounted, self.is_disk_full = set(), True, False
