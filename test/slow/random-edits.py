"""Usage: SEED COUNT. Makes that many random edits to the workspace, the home directories and the system."""
import errno
import mmap
import os
import random
import shutil
import subprocess
import sys

ROOTS = [b"/workspace", b"/workspace", b"/root", b"/home/user", b"/srv", b"/srv", b"/var", b"/etc/app", b"/opt"]
NAMES = [b"a", b"b", b"c", b"-rf", b" s p ", b"new\nline", b"\\n\\", b"caf\xe9", "é".encode(), b"*[", b"x" * 255]
EXCLUDED = [b"/workspace/padding", b"/workspace/filler", b"/srv/filler"]
# Grants root read access, in the kernel's format.
ACL = bytes.fromhex("02000000 01000700ffffffff 0200040000000000 04000500ffffffff 10000500ffffffff 20000500ffffffff")
MAX_PATH_BYTES = 4095
rng = random.Random(sys.argv[1])


def is_directory(path):
    return os.path.isdir(path) and not os.path.islink(path)


def is_file(path):
    return os.path.isfile(path) and not os.path.islink(path)


def pick_path(predicate=lambda path: True):
    found = [os.path.join(top, name) for root in set(ROOTS) for top, dirs, files in os.walk(root) for name in dirs + files]
    return rng.choice(sorted(path for path in found if path not in EXCLUDED and predicate(path)))


def remove_path(path):
    if is_directory(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
    return path


def free_path():
    """Returns a path after removing any entry there, so that an entry often changes its type."""
    directory = rng.choice(ROOTS) if rng.random() < 0.4 else pick_path(lambda path: is_directory(path) and len(path) < 1000)
    return remove_path(os.path.join(directory, rng.choice(NAMES)))


def create_file():
    with open(free_path(), "wb") as file:
        file.write(rng.randbytes(rng.choice([0, 8, 8, 8, 5000])))


def create_sparse_file():
    with open(free_path(), "wb") as file:
        file.truncate(rng.choice([2**20, 30 * 2**20]))
        for offset in rng.sample([0, 70_000, 2**20 - 8], rng.randrange(3)):
            file.seek(offset)
            file.write(rng.randbytes(8))


def is_small_file(path):
    return is_file(path) and os.path.getsize(path) < 2**20


def set_xattr():
    path = pick_path(lambda path: is_file(path) or is_directory(path))
    name = rng.choice(["user.a", "user.b=c", "system.posix_acl_access"])
    if name in os.listxattr(path):
        os.removexattr(path, name)
    else:
        os.setxattr(path, name, rng.randbytes(rng.randrange(9)) if name.startswith("user.") else ACL)


def rewrite_keeping_mtime(through_mapping):
    path = pick_path(is_small_file)
    before = os.stat(path)
    with open(path, "r+b") as file:
        target = mmap.mmap(file.fileno(), 0) if through_mapping and before.st_size else file
        target.write(rng.randbytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def move_path(old, new):
    """Unlike `os.rename`, `mv` also moves between mounts, and moves the image's directories in an overlay."""
    subprocess.run(["mv", "-T", "--", old, new], stderr=subprocess.DEVNULL, check=False)


def swap_paths(predicate):
    one, other = pick_path(predicate), pick_path(predicate)
    if os.path.commonpath([one, other]) not in (one, other):
        for old, new in [(one, one[:-1] + b"~"), (other, one), (one[:-1] + b"~", other)]:
            move_path(old, new)


def break_hard_link():
    path = pick_path(is_small_file)
    shutil.copy2(path, b"/tmp/copy")
    shutil.move(b"/tmp/copy", remove_path(path))


def create_long_paths():
    """Creates a directory whose entries have paths close to `MAX_PATH_BYTES`."""
    path, length = free_path(), MAX_PATH_BYTES - rng.randrange(2, 24)
    while length - len(path) > 256:
        path += b"/" + b"d" * 200
    path += b"/" + b"e" * (length - len(path) - 1)
    os.makedirs(path)
    with open(path + b"/a", "wb") as file:
        file.write(rng.randbytes(8))
    os.mkdir(path + b"/b")


EDITS = [
    create_long_paths,
    *[create_file] * 5,
    *[lambda: os.mkdir(free_path())] * 4,
    *[lambda: os.link(pick_path(is_file), free_path())] * 2,
    *[lambda: os.rename(pick_path(), free_path())] * 2,
    lambda: move_path(pick_path(is_directory), free_path()),
    lambda: rewrite_keeping_mtime(False),
    lambda: rewrite_keeping_mtime(True),
    lambda: swap_paths(is_file),
    lambda: swap_paths(is_directory),
    lambda: remove_path(pick_path()),
    lambda: remove_path(pick_path(lambda path: os.lstat(path).st_mtime < 1.6e9)),  # Mostly the image's files.
    lambda: os.mkfifo(free_path()),
    lambda: os.lchown(pick_path(), rng.choice([0, 7, 1234]), rng.choice([0, 42])),
    create_sparse_file,
    *[set_xattr] * 2,
    lambda: os.mkdir(remove_path(pick_path(is_file))),
    lambda: os.symlink(rng.choice([b"/etc", b"..", b"a", b"nowhere/" * 20]), remove_path(pick_path())),
    lambda: os.chmod(pick_path(lambda path: not os.path.islink(path)), rng.choice([0, 0o444, 0o755, 0o1777, 0o2775, 0o4755])),
    lambda: os.utime(pick_path(), ns=(0, rng.randrange(2**32 * 10**9)), follow_symlinks=False),
    break_hard_link,
]

for _ in range(int(sys.argv[2])):
    try:
        rng.choice(EDITS)()
    except (IndexError, FileNotFoundError):
        pass  # There was nothing to edit, or it went with the name that was freed.
    except OSError as error:
        # A directory cannot be moved into itself, and a sandbox may have only one user.
        if error.errno not in (errno.EINVAL, errno.ENAMETOOLONG, errno.EXDEV):
            raise

# A rename can make a path longer than a checkpoint holds.
too_long = ["-path", "?" * MAX_PATH_BYTES + "?*", "-prune", "-execdir", "rm", "-rf", "{}", ";"]
subprocess.run(["/usr/bin/find", *set(ROOTS), *too_long], env={"PATH": "/usr/bin:/bin"}, check=True)
