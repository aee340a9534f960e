"""The jail's sitecustomize. uv may ask this Python what it is, and nothing else.

So when uv starts a package's build, none of that package's code runs. The build fails instead, and
records the path of its source in /work/unbuilt.
"""

import os
import sys

if not (sys.flags.isolated and "get_interpreter_info" in sys.orig_argv[-1]):
    try:
        with open("/work/unbuilt", "a") as sources:
            print(os.getcwd(), file=sources)
    finally:
        os._exit(1)
