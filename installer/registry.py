"""Downloads a container image with skopeo, which has the user's logins, mirrors and policy."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from .job import DownloadError, InstallError, Job

PROGRESS_SECONDS = 2
# A piece of skopeo's message, the remedy, and whose fault it is.
REMEDIES = (
    ("manifest unknown|name unknown|not found", "check the name and the tag", InstallError),
    ("unauthorized|denied|authentication", "check the name, or run `skopeo login`", InstallError),
    ("no image found in", "choose an image for this host's architecture", InstallError),
    ("invalid reference", "write it like docker://python:3.12-slim", InstallError),
    ("no space left", "make room on the cache's disk", DownloadError),
    ("HTTP response to HTTPS|certificate", "see containers-registries.conf(5)", DownloadError),
    ("", "check the name and the network", DownloadError),
)


def too_large(job: Job) -> str:
    return (
        f"{job.subjects[0]} is larger than the {job.largest_mb} MB that max_image_mb leaves this "
        "key; remove other images, or choose a smaller one"
    )


def download(job: Job) -> Path:
    """Returns a folder in the OCI layout."""
    name, skopeo = job.subjects
    name = re.sub(r":[^/:@]*@", "@", name)  # skopeo takes a tag or a digest, and the digest counts.
    folder, log = job.work / "pulled", job.work / "skopeo.log"
    job.report_progress(f"pulling {name}")
    command = [skopeo, f"--tmpdir={job.work}", "copy", "--quiet", "--remove-signatures"]
    command += ["--retry-times=1", f"docker://{name}", "oci:pulled"]
    with log.open("wb") as file, subprocess.Popen(command, cwd=job.work, stderr=file) as copying:
        while not _has_ended(copying):
            size_mb = _size_of(folder) // 2**20
            if 0 < job.largest_mb < size_mb:
                copying.kill()
                raise InstallError(too_large(job))
            job.report_progress(f"pulled {size_mb} MB")
    if copying.returncode != 0:
        raise _explain(name, log.read_text(errors="replace"))
    return folder


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(PROGRESS_SECONDS)
    return process.returncode is not None


def _size_of(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A blob is renamed when it is whole.
            size += path.stat().st_size
    return size


def _explain(name: str, log: str) -> InstallError:
    last = log.strip().rpartition("\n")[2]
    cause = last.partition("msg=")[2].strip('"').replace('\\"', '"') or last
    cause = re.sub(r"^initializing source \S+ ", "", cause)[-400:]
    _, remedy, kind = next(row for row in REMEDIES if re.search(row[0], cause, re.I))
    return kind(f"cannot pull {name}: {cause}; {remedy}")
