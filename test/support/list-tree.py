"""Prints a folder's tree as JSON, as the kernel shows it. Names are one character for each byte."""
import hashlib, json, os, stat, sys

TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "symlink",
         stat.S_IFCHR: "char", stat.S_IFBLK: "block", stat.S_IFIFO: "fifo", stat.S_IFSOCK: "socket"}
tree = {}


def visit(location, path):
    info = os.lstat(location)
    kind = TYPES[stat.S_IFMT(info.st_mode)]
    entry = {"type": kind, "uid": info.st_uid, "gid": info.st_gid, "mtimeNs": str(info.st_mtime_ns)}
    if kind == "symlink":
        entry["target"] = os.readlink(location).decode("latin1")
    else:
        entry["mode"] = "%04o" % stat.S_IMODE(info.st_mode)
    if kind != "dir":
        entry["links"] = info.st_nlink
    if kind in ("char", "block"):
        entry["device"] = "%d:%d" % (os.major(info.st_rdev), os.minor(info.st_rdev))
    if kind == "file":
        entry["size"] = info.st_size
        if info.st_size < 1 << 28:
            with open(location, "rb") as file:
                data = file.read()
            entry["sha256"] = hashlib.sha256(data).hexdigest()
            if len(data) <= 200:
                entry["text"] = data.decode("latin1")
    names = os.listxattr(location, follow_symlinks=False)
    if names:
        entry["xattrs"] = {name: os.getxattr(location, name, follow_symlinks=False).hex() for name in names}
    tree[path.decode("latin1")] = entry
    if kind == "dir":
        for name in sorted(os.listdir(location)):
            visit(location + b"/" + name, path + b"/" + name if path else name)


visit(os.fsencode(sys.argv[1]), b"")
del tree[""]
json.dump(tree, sys.stdout)
