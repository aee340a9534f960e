"""What programs written for exec-sandbox rely on, beyond running code."""

import asyncio
import importlib
import logging

import pytest

import cloche as sdk
from cloche.compat import exec_sandbox as compat
from cloche.compat.exec_sandbox import Language
from service import KEY, Server

pytestmark = [pytest.mark.on("quick"), pytest.mark.usefixtures("environment")]


def scheduler_with(**config):
    return compat.Scheduler(compat.SchedulerConfig(**{"warm_pool_size": 0} | config))


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("models", "ExecutionResult ExposedPort FileInfo Language PortMapping TimingBreakdown"),
        ("scheduler", "Scheduler"),
        ("config", "SchedulerConfig"),
        ("exceptions", "SandboxError VmQemuCrashError BalloonTransientError VmConfigError"),
    ],
)
def test_submodules_have_the_names_of_the_top(module, names):
    submodule = importlib.import_module(f"{compat.__name__}.{module}")
    assert all(getattr(submodule, name) is getattr(compat, name) for name in names.split())


async def test_a_session_counts_its_cells_and_knows_its_end():
    async with scheduler_with() as scheduler:
        session = await scheduler.session(language=Language.RAW)
        other = await scheduler.session(language=Language.RAW)
        await session.exec("exit 3")
        await session.exec("true")
        assert (session.exec_count, session.closed, other.exec_count) == (2, False, 0)
        assert session.vm_id != other.vm_id
        await session.close()
        assert (session.closed, other.closed) == (True, False)
        with pytest.raises(compat.SessionClosedError) as caught:
            await session.list_files()
        assert isinstance(caught.value, compat.PermanentError)
        assert isinstance(caught.value, sdk.SessionEndedError)
    assert other.closed


async def test_an_idle_session_ends_when_the_config_says():
    async with scheduler_with(session_idle_timeout_seconds=1) as scheduler:
        session = await scheduler.session(language="raw")
        await asyncio.sleep(3)
        with pytest.raises(compat.SessionClosedError):
            await session.exec("true")
        assert session.closed


@pytest.mark.on("gvisor")
async def test_a_result_says_how_its_sandbox_started():
    async with scheduler_with(warm_pool_size=1) as scheduler:
        await scheduler._client.wait_ready()
        pooled = await scheduler.run("1", language=Language.PYTHON)
        restored = await scheduler.run("true", language=Language.RAW)
    assert (pooled.warm_pool_hit, pooled.l1_cache_hit) == (True, False)
    assert (restored.warm_pool_hit, restored.l1_cache_hit) == (False, True)
    assert isinstance(pooled.timing, compat.TimingBreakdown)


async def test_too_much_output_raises_and_the_session_lives_on():
    async with scheduler_with() as scheduler, await scheduler.session() as session:
        for stream, size in ("stdout", 1_100_000), ("stderr", 110_000):
            with pytest.raises(compat.OutputLimitError, match=f"{size} bytes to {stream}") as error:
                await session.exec(f"import sys; x = sys.{stream}.write('a' * {size})")
            assert getattr(error.value.result, stream).startswith("aaa")
        assert (await session.exec("print(x)")).stdout == "110000\n"


async def test_a_timeout_can_be_a_result():
    async with scheduler_with(raise_on_timeout=False) as scheduler:
        result = await scheduler.run("echo so far; sleep 99", language="raw", timeout_seconds=2)
    assert (result.exit_code, result.stdout, result.status) == (-1, "so far\n", "timeout")


async def test_a_callback_that_raises_is_switched_off(caplog):
    seen = []

    def fail(text):
        seen.append(text)
        raise RuntimeError("a fault in the callback")

    async with scheduler_with() as scheduler:
        result = await scheduler.run("echo a; sleep 1; echo b", language="raw", on_stdout=fail)
    assert (result.stdout, len(seen)) == ("a\nb\n", 1)
    assert "a fault in the callback" in caplog.text


async def test_bad_input_has_its_own_errors():
    async with scheduler_with() as scheduler:
        for code in "", " \n", "1\0":
            with pytest.raises(compat.CodeValidationError):
                await scheduler.run(code)
        for env_vars in {"": "x"}, {"A=B": "x"}, {"1A": "x"}, {"A": "\0"}:
            with pytest.raises(compat.EnvVarValidationError):
                await scheduler.run("1", env_vars=env_vars)
        with pytest.raises(compat.InputValidationError, match="memory_mb"):
            await scheduler.run("1", memory_mb=1)


async def test_a_full_server_is_a_transient_error(cloche, environment):
    with Server(cloche, max_sessions=1) as server:
        environment.setenv("CLOCHE_URL", server.url)
        environment.setenv("CLOCHE_API_KEY", KEY)
        async with scheduler_with() as scheduler, await scheduler.session(language="raw"):
            with pytest.raises(compat.VmCapacityError) as caught:
                await scheduler.session(language="raw")
    assert isinstance(caught.value, compat.TransientError)
    assert isinstance(caught.value, sdk.QuotaExceededError)


async def test_its_environment_variables_apply(environment, folder):
    environment.setenv("EXEC_SANDBOX_CACHE_DIR", str(folder / "empty"))
    environment.setenv("EXEC_SANDBOX_OFFLINE", "1")
    with pytest.raises(compat.AssetNotFoundError):
        async with scheduler_with() as scheduler:
            await scheduler.run("1")
    environment.setenv("EXEC_SANDBOX_MAX_CONCURRENT_VMS", "many")
    with pytest.raises(compat.VmConfigError, match="EXEC_SANDBOX_MAX_CONCURRENT_VMS"):
        scheduler_with()


def test_tuning_gives_one_warning_and_a_misspelt_setting_an_error():
    with pytest.warns(UserWarning, match="cpu_overcommit_ratio, host_memory_reserve") as seen:
        config = compat.SchedulerConfig(
            cpu_overcommit_ratio=2, host_memory_reserve_ratio=0.1, warm_pool_size=3
        )
    assert (len(seen), config.warm_pool_size) == (1, 3)
    with pytest.raises(TypeError, match="warm_pol_size"):
        compat.SchedulerConfig(warm_pol_size=1)


async def test_logging_can_show_each_run(capsys, monkeypatch):
    monkeypatch.setattr(compat.config.LOG, "handlers", [])
    compat.configure_logging(level="DEBUG")
    async with scheduler_with() as scheduler:
        await scheduler.run("true", language="raw")
    compat.config.LOG.setLevel(logging.NOTSET)
    assert "ended as exited" in capsys.readouterr().err


async def test_the_languages_take_what_exec_sandboxs_do():
    programs = {
        Language.PYTHON: "print(len(str(10**5000)))",
        Language.JAVASCRIPT: "const digits: number = 5001; console.log(digits)",
        Language.RAW: "#!/usr/bin/awk BEGIN { print 5001 }",
    }
    async with scheduler_with() as scheduler:
        for language, code in programs.items():
            assert (await scheduler.run(code, language=language)).stdout == "5001\n"
            async with await scheduler.session(language=language) as session:
                assert (await session.exec(code)).stdout == "5001\n"
