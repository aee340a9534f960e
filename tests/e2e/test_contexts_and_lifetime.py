"""Several interpreters of a language, structured output, and a session's lifetime and usage."""

from contextlib import closing

import pytest

import cloche as sdk
from harness import eventually
from service import Server

CHARTS = """
import datetime, matplotlib.pyplot as plt
figure, (line, pie, box, bars) = plt.subplots(4)
line.plot([datetime.date(2024, 5, 6)], [2], label="one"); line.set_ylabel("mass (kg)")
pie.pie([3, 1], labels=["most", "rest"])
box.boxplot([[1, 2, 3, 4, 50]], tick_labels=["a"])
bars.barh(["x", "y"], [5, 6], label="both")
None"""


@pytest.mark.on("quick", "qemu")
def test_each_context_has_its_own_variables(session):
    for language, keep, show in (
        ("python", "x = {}", "print(x)"),
        ("javascript", "let x = {}", "console.log(x)"),
        ("shell", "x={}", "echo $x"),
    ):
        for number, context in enumerate((None, "b")):
            assert session.exec(keep.format(number), language=language, context=context).ok
        shown = [session.exec(show, language=language, context=it).stdout for it in (None, "b")]
        assert shown == ["0\n", "1\n"]
    session.reset(context="b")
    assert (session.exec("x", context="b").exception.name, session.exec("x").value) == (
        "NameError",
        "0",
    )
    with pytest.raises(sdk.InvalidRequestError, match="context is"):
        session.exec("1", context="../python")


@pytest.mark.on("quick")
def test_structured_output_has_the_data_behind_a_figure(session):
    [display] = session.exec(CHARTS, structured_output=True).displays
    line, pie, box, bars = display["application/vnd.cloche.chart+json"]["elements"]
    assert line["elements"] == [{"label": "one", "points": [["2024-05-06T00:00:00+00:00", 2]]}]
    assert (line["type"], line["x_scale"], line["y_unit"]) == ("line", "datetime", "kg")
    assert [(it["label"], it["angle"]) for it in pie["elements"]] == [("most", 270), ("rest", 90)]
    quartiles = {"min": 1, "first_quartile": 2, "median": 3, "third_quartile": 4, "max": 4}
    assert box["elements"] == [quartiles | {"label": "a", "outliers": [50]}]
    assert bars["elements"][1] == {"label": "y", "group": "both", "value": 6}
    assert session.exec("{'a': 1}", structured_output=True).displays[0]["application/json"] == {
        "a": 1
    }
    plain = session.exec("display({'a': 1}); {'a': 1}")
    assert plain.displays == [{"text/plain": "{'a': 1}"}]


@pytest.mark.on("gvisor")
def test_a_lifetime_can_be_extended_and_can_end_in_a_pause(remote):
    with remote.session(max_lifetime=30, metadata={"a": "b"}, timeout=200) as session:
        session.set_lifetime(600)
        session.exec("import os; held = os.urandom(100 << 20)")
        info = session.info()
        assert (info.max_lifetime > 600, info.metadata) == (True, {"a": "b"})
        assert (info.usage.memory_mb > 100, info.usage.cpu_seconds > 0) == (True, True)
        with pytest.raises(sdk.InvalidRequestError, match="max_lifetime"):
            session.set_lifetime(10**6)
        session.set_lifetime(0.1, then="pause")
        eventually(lambda: session.info().paused)
        assert session.exec("len(held) >> 20").value == "100"
        session.set_lifetime(0.1)
        eventually(lambda: remote.sessions() == [])


@pytest.mark.on("gvisor")
def test_a_reboot_keeps_only_the_files(remote):
    with remote.session(detached=True, timeout=200) as session:
        session.exec("x = 1; open('file', 'w').write('kept')")
        command = session.command(["sleep", "999"], background=True)
        session.reboot()
        after = session.exec("open('file').read(), 'x' in dir()")
        assert (after.value, after.state) == ("('kept', False)", "lost")
        assert command.wait().status == "cancelled"


@pytest.mark.on("gvisor")
def test_a_reboot_that_is_refused_does_not_happen_later(cloche):
    with Server(cloche, capacity=1, max_queue=0) as server, server.client() as client:
        session = client.session(detached=True, language="shell", timeout=200)
        session.exec("x=1")
        session.pause()
        with closing(server.occupy()), pytest.raises(sdk.BusyError, match="max_queue"):
            session.reboot()
        eventually(lambda: server.load() == 0)
        after = session.exec("echo $x")
        assert (after.stdout, after.state) == ("1\n", "kept")
        session.close()


@pytest.mark.on("gvisor", pytest.param("qemu", marks=pytest.mark.slow))
def test_a_commit_can_keep_only_the_changes(remote):
    options = {"language": "shell", "timeout": 200, "root": True}
    with remote.session(**options) as session:
        session.exec("echo kept > /opt/file; rm /bin/tar; x=1")
        session.commit("quick", changes_only=True)
        assert session.exec("echo $x").stdout == "1\n"
    assert remote.exec("cat /opt/file; ls /bin/tar", image="quick", **options).stdout == "kept\n"
    with pytest.raises(sdk.InvalidRequestError, match="set root"):
        remote.exec("1", image="quick")
    remote.remove_image("quick")
