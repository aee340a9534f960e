"""Tells, from inside a sandbox, which wheels fit an image and which packages it has."""

import os
import sys

print("{}.{}".format(*sys.version_info))
try:
    print(os.confstr("CS_GNU_LIBC_VERSION") or "other")
except (ValueError, OSError):
    print("other")
for folder in filter(os.path.isdir, sys.path):
    for name in sorted(os.listdir(folder)):
        if name.endswith((".dist-info", ".egg-info")):
            print(name)
