import json
import sys
from pathlib import Path

from . import container, npm, package_registries, pypi
from .job import InstallError, Job

TASKS = {
    "pypi": pypi.make_layer,
    "npm": npm.make_layer,
    "registries": package_registries.describe,
    "container": container.import_archive,
    "pull": container.pull,
    "commit": container.commit,
}

work = Path(sys.argv[1])
job = Job(work=work, **json.loads((work / "job.json").read_text()))
try:
    TASKS[job.task](job)
except InstallError as failure:
    job.fail(failure)
except OSError as error:
    job.fail(InstallError(f"{error}; check that file, and the room on the cache's disk"))
