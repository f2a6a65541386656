"""A reference to an environment variable is stored, and its value never is."""

import platform
import sys
from pathlib import Path

import onnx
import pytest
from secret_envs import TOKEN
from shaped_envs import TINY

from dqn import api
from dqn.errors import ConfigError, DqnError
from dqn.runs.archive import peek_archive
from dqn.support.variables import with_values

from running import dqn, summary

REFERENCE = "${oc.env:TOKEN}"
GUARDED = ["env=gym", "env.id=secret_envs:Guarded-v0", f"+env.kwargs.token={REFERENCE}", *TINY]


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)


def files_with(text):
    return [p for p in Path().rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


def test_no_file_holds_the_value_and_every_command_reads_it_again(monkeypatch, capsys):
    parts = [
        f"env.wrappers=[{{_target_:secret_envs.Wrapper,token:{REFERENCE}}}]",
        f"+callbacks.a={{part:secret_envs.Notify,options:{{login:{{password:{REFERENCE}}}}}}}",
    ]
    assert dqn("train", *GUARDED, *parts, "runner.workers=1", "run_dir=run") == 0
    commands = [
        ("train", "resume=run", "runner.total_steps=140", "runner.workers=0"),
        ("evaluate", "checkpoint=run", "episodes=1", "workers=0"),
        ("export", "checkpoint=run"),
    ]
    for command in commands:
        assert "reads your environment variables: TOKEN" in dqn(*command)
        with monkeypatch.context() as patch:
            patch.delenv("TOKEN")
            assert "variable TOKEN, which is not set" in dqn(*command, "trust=true")
        assert dqn(*command, "trust=true") == 0
    assert summary("run")["exact"]
    assert dqn("report", "runs=run") == 0
    assert files_with(TOKEN) == []
    assert TOKEN not in "".join(capsys.readouterr())
    holding = {path.name for path in files_with(REFERENCE)}
    assert {"config.yaml", "policy.safetensors", "policy.onnx"} <= holding

    described = str(peek_archive(Path("run/policy.safetensors"), "policy"))
    described += str(onnx.load("run/policy.onnx").metadata_props)
    assert f'"{platform.node()}"' not in described.replace("'", '"')
    exported = {Path("run/policy.safetensors"), Path("run/policy.onnx")}
    for folder in (Path.cwd(), Path(api.__file__).parents[1], sys.prefix):
        assert exported.isdisjoint(files_with(str(folder)))


def test_an_error_that_quotes_the_value_is_stored_with_the_reference():
    message = dqn("train", *GUARDED, "+env.kwargs.fails_at=45", "run_dir=run")
    assert f"https://{REFERENCE}@simulator" in message
    assert REFERENCE in summary("run")["error"]
    assert files_with(TOKEN) == []


def test_a_strangers_run_cannot_read_a_variable_through_a_built_in_part():
    api.train("env=cartpole", *TINY, "run_dir=run")
    config = Path("run/config.yaml")
    term = f"loss_terms: {{a: {{part: spr, options: {{steps: ['{REFERENCE}']}}}}}}"
    config.write_text(config.read_text().replace("loss_terms: {}", term))
    assert "reads your environment variables: TOKEN" in dqn("train", "resume=run")


def test_loading_from_python_needs_trust():
    run = api.train(*GUARDED)
    for load in (api.load_settings, api.load_policy, api.load_agent, api.load_replay):
        with pytest.raises(DqnError, match="reads your environment variables: TOKEN"):
            load(run)
        assert load(run, trust=True)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("'https://me:${oc.env:TOKEN}@host/${seed}'", f"https://me:{TOKEN}@host/7"),
        ("${env.kwargs.token}", TOKEN),
        ("[1,{a:${oc.env:TOKEN}}]", [1, {"a": TOKEN}]),
        ("'${oc.decode:${oc.env:NUMBER}}'", 7),
        ("${oc.env:ABSENT,left}", "left"),
        ("${oc.env:ABSENT,null}", None),
        ("'${oc.env:ABSENT,${oc.env:TOKEN}}'", TOKEN),
    ],
)
def test_each_way_to_refer_to_a_variable(typed, value, monkeypatch):
    monkeypatch.setenv("NUMBER", "7")
    seed = "seed=${oc.env:NUMBER}"
    settings = api.configure(*GUARDED, seed, f"+env.kwargs.other={typed}")
    assert settings.seed == 7
    assert "oc.env" in str(settings.env.kwargs["other"])
    assert TOKEN not in settings.model_dump_json()
    assert with_values(settings.env.kwargs)["other"] == value


def test_what_cannot_be_kept_as_a_reference_is_refused(monkeypatch):
    monkeypatch.setenv("KEY", "seed")
    with pytest.raises(ConfigError, match=r"env\.kwargs\.other cannot be stored"):
        api.configure(*GUARDED, "+env.kwargs.other='${oc.select:${oc.env:KEY}}'")


def test_a_variable_that_is_not_set_is_named(monkeypatch):
    monkeypatch.delenv("TOKEN")
    assert "'TOKEN' not found" in dqn("train", *GUARDED)
