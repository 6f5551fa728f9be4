"""Prints everything that a checkpoint must restore, for the directories that random-edits.py changes."""
import errno
import hashlib
import os
import stat

ROOTS = [b"workspace", b"root", b"home", b"srv", b"var", b"opt", b"etc/app"]
# A boot creates these, so their times differ until a job changes them.
CREATED_AT_BOOT = [b"srv", b"var", b"opt", b"etc/app", b"etc/app/lib"]
first_names = {}


def hash_file(path, size):
    """Skips holes, and gives the same digest as for a file that has zeros in their place."""
    digest, offset = hashlib.sha256(), 0
    with open(path, "rb", buffering=0) as file:
        while offset < size:
            try:
                offset = file.seek(os.lseek(file.fileno(), offset, os.SEEK_DATA) // 65536 * 65536)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                break
            block = file.read(65536)
            if block.strip(b"\0"):
                digest.update(b"%d " % offset + block)
            offset += 65536
    return digest.hexdigest()[:16]


def print_entry(path):
    stats = os.lstat(path)
    fields = [stat.filemode(stats.st_mode), f"{stats.st_uid}:{stats.st_gid}"]
    if path not in CREATED_AT_BOOT:
        fields.append(stats.st_mtime_ns)
    if stat.S_ISREG(stats.st_mode):
        fields += [stats.st_size, hash_file(path, stats.st_size)]
        if stats.st_blocks * 512 < stats.st_size // 4:
            fields.append("sparse")
        if stats.st_nlink > 1:
            fields.append(first_names.setdefault((stats.st_dev, stats.st_ino), path))
    elif stat.S_ISLNK(stats.st_mode):
        fields.append(os.readlink(path))
    for name in sorted(os.listxattr(path, follow_symlinks=False)):
        if name != "security.selinux":
            fields.append((name, os.getxattr(path, name, follow_symlinks=False)))
    print(" ".join(map(ascii, [path, *fields])).replace("d" * 200, "D"))
    if stat.S_ISDIR(stats.st_mode):
        for name in sorted(os.listdir(path)):
            print_entry(path + b"/" + name)


os.chdir("/")
for root in filter(os.path.lexists, ROOTS):
    print_entry(root)
