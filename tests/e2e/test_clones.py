"""Sandboxes from one snapshot differ where they must."""

import subprocess
import time

import pytest

pytestmark = pytest.mark.on("gvisor", "qemu")
DRAWS = {
    "python": """
import numpy, os, random, ssl, tempfile, uuid
print(random.random(), numpy.random.rand(), os.urandom(8).hex(), uuid.uuid4(),
      ssl.RAND_bytes(8).hex(), tempfile.mktemp())
""",
    "javascript": """
const crypto = require("crypto");
crypto.randomBytes(8, (_, pooled) => console.log(
  Math.random(), require("vm").runInNewContext("Math.random()"), crypto.randomUUID(),
  crypto.randomInt(2 ** 40), crypto.randomBytes(8).toString("hex"), pooled.toString("hex")));
""",
    "shell": "echo $RANDOM-$RANDOM-$RANDOM $SRANDOM $(mktemp) $(head -c 12 /dev/urandom | base64)",
}


@pytest.mark.parametrize("language", DRAWS)
def test_every_generator_differs_between_clones(cloche, language):
    results = cloche.json("-l", language, *["-c", DRAWS[language]] * 8)
    assert [(result["start"], result["ok"]) for result in results] == [("snapshot", True)] * 8
    columns = list(zip(*(result["stdout"].split() for result in results), strict=True))
    assert len(columns) >= 4
    assert [len(set(column)) for column in columns] == [8] * len(columns)


def test_a_seed_still_repeats(cloche):
    assert (
        cloche.out("import random; random.seed(5); print(random.random())")
        == "0.6229016948897019\n"
    )


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import time; print(time.time())"),
        (
            "javascript",
            "console.log(Date.now() / 1e3, (performance.timeOrigin + performance.now()) / 1e3)",
        ),
        ("shell", "echo $EPOCHREALTIME"),
    ],
)
def test_the_clock_is_the_hosts(cloche, language, code):
    before = time.time()
    readings = cloche.out(code, language=language).split()
    assert readings
    assert all(before - 1 < float(reading) < time.time() + 1 for reading in readings)


def test_the_clock_is_right_after_a_cold_boot(cloche):
    with cloche.start(
        "run", "--cold", "-l", "sh", "echo up; read -r; date +%s.%N", stdin=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"up\n"
        before = time.time()
        assert before - 1 < float(process.communicate()[0]) < time.time() + 1


def test_cpu_clocks_begin_with_the_program(cloche):
    code = """
import pandas, os, time
class Timer: read = time.process_time
print(Timer().read(), time.thread_time(), sum(os.times()[:2]))
import pickle, resource
usage = resource.getrusage(resource.RUSAGE_SELF)
print(abs(usage.ru_utime + usage.ru_stime - time.process_time()))
began = time.clock_gettime(time.CLOCK_PROCESS_CPUTIME_ID)
while time.process_time() < began + 0.05: pass
if os.fork() == 0: os._exit(0 if pickle.loads(pickle.dumps(time.process_time))() >= 0 else 1)
print(os.wait()[1], os.popen("python3 -c 'import pandas, time; print(time.process_time())'").read())
"""
    if cloche.backend == "qemu":  # There an interpreter's own start takes long enough.
        code = code.replace("pandas, ", "")

    def begin_near_zero():
        *clocks, status, import_alone = map(float, cloche.out(code).split())
        assert (status, min(clocks) >= 0) == (0, True)
        return max(clocks) < import_alone / 2

    # An emulated guest also counts the time in which a busy host did not run it.
    assert any(begin_near_zero() for _ in range(4))
    uptime = "console.log(process.uptime() <= Date.now() / 1e3 - process.argv[2])"
    assert cloche.js(uptime, "--", str(time.time())) == "true\n"
