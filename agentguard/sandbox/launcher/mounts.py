"""Build the sandbox's file system, from inside its new namespaces.

The new root is mounted over the old one and made the working folder. Until `enter`, an absolute path is
therefore the host's, and a relative one the sandbox's. All paths are real: they hold no link.
"""

import contextlib
import os
import struct

from .linux import call

_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_NOEXEC = 1, 2, 4, 8  # mount_setattr numbers its flags the same
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_FSCONFIG_SET_STRING, _FSCONFIG_CREATE, _MOVE_FROM_FD = 1, 6, 4
_OPEN_TREE_CLONE, _RESOLVE_NO_SYMLINKS = 1, 4
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8

READ_ONLY, WRITABLE = _MS_RDONLY | _MS_NODEV, _MS_NODEV
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}


def _mount(kind: str, target: str, flags: int, options: str | None = None) -> None:
    call("mount", kind, "." + target, kind, flags | _MS_NOSUID, options, about=f"{kind} on {target}")


def make_folder(path: str) -> None:
    try:
        os.mkdir("." + path)
    except FileNotFoundError:
        os.makedirs("." + path)
    except FileExistsError:
        pass


def new_root(size: int) -> None:
    """One tmpfs holds the mount points, /tmp, /dev/shm and HOME, so one size bounds them all."""
    call("mount", None, "/", None, _MS_REC | _MS_PRIVATE, None, about="--make-rprivate /")
    context = call("fsopen", "tmpfs", 0)
    call("fsconfig", context, _FSCONFIG_SET_STRING, "size", str(size), 0)
    call("fsconfig", context, _FSCONFIG_SET_STRING, "mode", "755", 0)
    call("fsconfig", context, _FSCONFIG_CREATE, None, None, 0)
    root = call("fsmount", context, 0, _MS_NOSUID | _MS_NODEV)
    call("move_mount", root, "", _AT_FDCWD, "/", _MOVE_FROM_FD)
    os.fchdir(root)
    os.close(root)
    os.close(context)
    for folder in ("/proc", "/dev/pts", "/dev/shm"):
        make_folder(folder)
    os.mkdir("tmp", 0o700)
    # Read-only, because /proc/sys asks only for the user ID of root, not for a capability.
    _mount("proc", "/proc", READ_ONLY | _MS_NOEXEC)
    _mount("devpts", "/dev/pts", _MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620")
    for device in DEVICES:
        if os.path.exists(device):
            bind(device, device, _MS_RDONLY)
    add_links(_DEVICE_LINKS)


def replace_tmp(source: str) -> None:
    """Put a folder that outlives the sandbox at /tmp. What is mounted beneath /tmp stays in its place."""
    paths = [f"/tmp/{name}" for name in os.listdir("./tmp")]
    links = {path: os.readlink("." + path) for path in paths if os.path.islink("." + path)}
    kept = {path: os.open("." + path, os.O_PATH) for path in paths if path not in links}
    bind(source, "/tmp", WRITABLE)
    for path in paths:
        # An earlier command may have left a link, which from here would lead to the host's files.
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            os.unlink("." + path)
    add_links(links)
    for path, fd in kept.items():
        bind(f"/proc/self/fd/{fd}", path, WRITABLE)
        os.close(fd)


def add_links(links: dict[str, str]) -> None:
    for path, target in links.items():
        make_folder(os.path.dirname(path))
        if not os.path.lexists("." + path):
            os.symlink(target, "." + path)


def bind(source: str, target: str, attributes: int = READ_ONLY) -> None:
    if os.path.isdir(source):
        make_folder(target)
    elif not os.path.lexists("." + target):
        make_folder(os.path.dirname(target))
        os.mknod("." + target)
    call("mount", source, "." + target, None, _MS_BIND | _MS_REC, None, about=f"--rbind {source}")
    # This only adds flags, and to the mounts beneath as well. A remount would have to repeat the locked ones.
    wanted = struct.pack("QQQQ", attributes | _MS_NOSUID, 0, 0, 0)
    call("mount_setattr", _AT_FDCWD, "." + target, _AT_RECURSIVE, wanted, len(wanted), about=target)


def cover(path: str) -> None:
    """Make a folder look empty, or a file impossible to open."""
    if os.path.isdir("." + path):
        _mount("tmpfs", path, READ_ONLY, "mode=755")
    elif os.path.exists("." + path):
        bind("/dev/null", path)


def empty_folder(path: str) -> None:
    _mount("tmpfs", path, WRITABLE, "mode=755")


def open_without_links(folder: int, path: str) -> int:
    how = struct.pack("QQQ", os.O_PATH, 0, _RESOLVE_NO_SYMLINKS)
    return call("openat2", folder, path, how, len(how), about=path)


def attach_read_only(source: int, target: str) -> None:
    """Unlike with `bind`, it is not writable for a moment first, and no later mount of the host's shows."""
    whole = _AT_EMPTY_PATH | _AT_RECURSIVE
    copy = call("open_tree", source, "", _OPEN_TREE_CLONE | whole, about=target)
    try:
        wanted = struct.pack("QQQQ", READ_ONLY | _MS_NOSUID, 0, _MS_PRIVATE, 0)
        call("mount_setattr", copy, "", whole, wanted, len(wanted), about=target)
        call("move_mount", copy, "", _AT_FDCWD, "." + target, _MOVE_FROM_FD, about=target)
    finally:
        os.close(copy)


def detach(target: str) -> None:
    call("umount2", "." + target, _MNT_DETACH | _UMOUNT_NOFOLLOW, about=target)


def overlay(target: str, lower: list[str], upper: str | None, work: str | None) -> None:
    """`lower` is topmost first. With no `upper`, the result is read-only."""

    def escaped(path: str) -> str:
        return path.replace("\\", "\\\\").replace(",", "\\,").replace(":", "\\:")

    options = "userxattr,lowerdir=" + ":".join(map(escaped, lower))
    if upper and work:
        options += f",upperdir={escaped(upper)},workdir={escaped(work)},volatile"
    _mount("overlay", target, WRITABLE if upper else READ_ONLY, options)


def layer(target: str, lower: list[str], upper: str, work: str) -> None:
    """Make a cache copy-on-write. Where no overlay can be had, it starts empty unless it is read-only."""
    make_folder(target)
    try:
        overlay(target, lower, upper, work)
    except OSError:
        if not (os.statvfs("." + target).f_flag & os.ST_RDONLY and os.listdir("." + target)):
            bind(upper, target, WRITABLE)


def enter() -> None:
    """The old root stays mounted underneath, where no path leads, not even `..` from the new root.

    Unmounting it, as `pivot_root` asks, would make every call wait for the kernel's readers to drain.
    """
    os.chroot(".")
