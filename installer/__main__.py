import json
import sys
from pathlib import Path

from . import container, npm, pypi
from .job import Job, RefusalError

TASKS = {"pypi": pypi.make_layer, "npm": npm.make_layer, "container": container.make_root}

work = Path(sys.argv[1])
job = Job(work=work, **json.loads((work / "job.json").read_text()))
try:
    TASKS[job.task](job)
except RefusalError as refusal:
    job.refuse(str(refusal))
except OSError as error:
    job.refuse(f"{error}; check that file, and the room on the cache's disk")
