import itertools
import json
import logging
import os
import random
import shutil
import threading
import time

import pytest
from typer.testing import CliRunner

import zoo_core
from saved_policy_worlds import short_run
from tiny_runs import At
from zoo_core.api import InputError, RunError
from zoo_core.cli.app import app
from zoo_core.settings.urls import Url, local_path
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.remote import upload
from zoo_core.storage.remote.mirror import Mirror, RemoteOccupiedError
from zoo_core.storage.remote.store import RUN_FILE, Store

SECRET = "s3cr/et+KEY"


@pytest.fixture(autouse=True)
def _impatient(monkeypatch, caplog):
    monkeypatch.setattr(upload, "RETRY_SECONDS", (0.01,))
    monkeypatch.setattr("zoo_core.storage.remote.store.RETRY_SECONDS", (0.01,) * 2)
    caplog.set_level(logging.INFO, "zoo")


def train(out, **settings):
    return short_run(out, "CartPole-v1", **({"steps": 96, "checkpoint_every": 16, "keep_checkpoints": 2} | settings))


def files(folder):
    named = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {name: path.read_bytes() for name, path in named.items() if RUN_FILE.fullmatch(name)}


def curve(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line.get("episode/return")) for line in lines]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("text", "shown", "login"),
    [
        ("s3://bucket/a/", "s3://bucket/a", ("", "")),
        ("s3://bucket/me@home", "s3://bucket/me@home", ("", "")),
        ("S3://id:a/b+c@bucket/a", "s3://***@bucket/a", ("id", "a/b+c")),
        ("s3://id:a%2Fb@bucket/a?token=t", "s3://***@bucket/a?***", ("id", "a/b")),
        ("sftp://me:p@ss?@host:22/a", "sftp://***@host:22/a", ("me", "p@ss?")),
        ("sftp://host:22/me@home", "sftp://host:22/me@home", ("", "")),
        ("https://token@host/a?sig=x:y@z", "https://***@host/a?***", ("token", "")),
        ("s3://id:12/3@bucket/me@home", "s3://***@bucket/me@home", ("id", "12/3")),
        ("abfs://runs@account.dfs.example/a", "abfs://runs@account.dfs.example/a", ("", "")),
        ("file:///a/b%20c", "file:///a/b c", ("", "")),
        ("/a/100%?", "file:///a/100%25%3F", ("", "")),
        ("file:///a/b c", "file:///a/b c", ("", "")),
    ],
)
def test_a_url_is_shown_without_its_credentials(text, shown, login):
    url = Url.parse(text)
    assert (str(url), url.login) == (shown, login)
    assert Url.parse(shown).place == url.place
    assert Url.parse(shown).lacks_credentials == ("***" in shown)


def test_a_file_url_may_name_a_drive():
    assert local_path("/C:/my%20runs", windows=True) == "C:/my runs"
    assert local_path("/C:/my%20runs", windows=False) == "/C:/my runs"


def test_the_copy_equals_the_run_and_evaluates_the_same(tmp_path):
    copy = tmp_path / "a [copy]*"
    run = train(tmp_path / "run", upload=f"file://{copy}")
    assert files(copy) == files(run)
    assert len(list((copy / "checkpoints").iterdir())) == 2
    assert zoo_core.evaluate(f"file://{copy}", episodes=2) == zoo_core.evaluate(run, episodes=2)


def test_the_copy_resumes_to_the_same_end_after_every_single_change(tmp_path, monkeypatch):
    copy, moments, synced = tmp_path / "copy", [], threading.Event()

    def then_snapshot(method):
        def wrapped(store, name, *rest):
            method(store, name, *rest)
            moments.append(shutil.copytree(copy, tmp_path / f"moment{len(moments)}"))
            if name.endswith("16.zip"):
                synced.set()

        return wrapped

    for name in ("write", "send", "delete"):
        monkeypatch.setattr(Store, name, then_snapshot(getattr(Store, name)))
    waits = At({32: lambda: synced.wait(120)})
    run = train(tmp_path / "run", steps=48, keep_checkpoints=1, upload=copy, observers=[waits])
    monkeypatch.undo()
    assert {len(list(moment.glob("checkpoints/*"))) for moment in moments} == {0, 1, 2}
    for moment in moments:
        end = zoo_core.resume(moment.as_uri(), out=moment.with_suffix(".out"), observers=[]).run_dir
        assert (end / "policy.safetensors").read_bytes() == (run / "policy.safetensors").read_bytes()
        assert curve(end) == curve(run)


def test_a_store_that_hangs_does_not_hold_training_up_and_a_resume_sends_the_rest(tmp_path, monkeypatch, caplog):
    release = threading.Event()

    def hang(store):
        release.wait()
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(Store, "sizes", hang)
        patch.setattr(upload, "FIRST_LOOK_SECONDS", 0.01)
        patch.setattr(upload, "SILENCE_SECONDS", 0.05)
        run = train(tmp_path / "run", upload=tmp_path / "copy")
    release.set()
    report = caplog.messages[-1]
    assert report.startswith("Not uploaded")
    assert all(name in report for name in files(run))
    zoo_core.resume(run)
    assert files(tmp_path / "copy") == files(run)


def test_another_run_or_other_files_are_never_overwritten(tmp_path):
    train(tmp_path / "first", upload=tmp_path / "copy")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/thesis.txt").touch()
    before = files(tmp_path / "copy")
    for target, message in [("copy", "another run"), ("papers", "other files"), ("second", "own folder")]:
        with pytest.raises(InputError, match=message):
            train(tmp_path / "second", upload=tmp_path / target)
        assert not (tmp_path / "second").exists()
    assert files(tmp_path / "copy") == before


def test_a_folder_that_turns_out_to_be_taken_stops_the_upload_and_not_the_run(tmp_path, monkeypatch, caplog):
    first = train(tmp_path / "first", upload=tmp_path / "copy")
    monkeypatch.setattr(upload.Uploader, "_look_first", lambda self: None)
    assert (train(tmp_path / "second", seed=1, upload=tmp_path / "copy") / "policy.safetensors").exists()
    assert "goes on without uploading" in caplog.text
    assert files(tmp_path / "copy") == files(first)


def test_a_remote_folder_that_passes_to_another_run_in_mid_upload_is_left_alone(tmp_path, monkeypatch):
    copy, write = tmp_path / "copy", Store.write
    first, second = train(tmp_path / "first"), train(tmp_path / "second", upload=tmp_path / "other copy")

    def then_replace(store, name, data):
        write(store, name, data)
        if name == "run.json":
            shutil.rmtree(copy)
            shutil.copytree(tmp_path / "other copy", copy)

    monkeypatch.setattr(Store, "write", then_replace)
    with pytest.raises(RemoteOccupiedError, match="another run"):
        Mirror(RunFolder(first), Store(str(copy)), 2).advance(lambda: None)
    assert files(copy) == files(second)


def test_an_older_copy_of_the_run_does_not_undo_a_later_one(tmp_path):
    url = (tmp_path / "copy").as_uri()
    old = train(tmp_path / "old", upload=url)
    (still_running := Mirror(RunFolder(old), Store(url), 2)).advance(lambda: None)
    new = zoo_core.resume(url, out=tmp_path / "new", steps=160, upload=url).run_dir
    with pytest.raises(RemoteOccupiedError, match="taken over"):
        still_running.advance(lambda: None)
    with pytest.raises(InputError, match="later checkpoint"):
        zoo_core.resume(old, steps=128)
    assert zoo_core.resume(old, steps=128, upload="none").env_steps == 128
    assert files(tmp_path / "copy") == files(new)


def test_a_downloaded_run_leaves_the_addresses_that_it_names_alone(tmp_path, caplog):
    run = train(tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"upload": str(tmp_path / "named"), "address": "named"}))
    new = zoo_core.resume(run.as_uri(), out=tmp_path / "new", steps=128, trust_code=True).run_dir
    record = json.loads((new / "run.json").read_text())
    assert (record["upload"], record["address"], (tmp_path / "named").exists()) == (None, None, False)
    assert "Pass --upload" in caplog.text
    assert "Pass --address" in caplog.text


def test_a_listing_cannot_choose_where_a_download_writes(tmp_path, monkeypatch):
    run, sizes, fetch = train(tmp_path / "run"), Store.sizes, Store.fetch
    odd = ["../outside", str(tmp_path / "absolute"), "checkpoints/../../up", "..\\back", "module.py", "run.json\n"]
    monkeypatch.setattr(Store, "sizes", lambda store: sizes(store) | dict.fromkeys(odd, 1))
    monkeypatch.setattr(Store, "fetch", lambda store, name, to: fetch(store, "run.json" if name in odd else name, to))
    new = zoo_core.resume(run.as_uri(), out=tmp_path / "new").run_dir
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "run"]
    extra = {path.name for path in new.iterdir()} - {path.name for path in run.iterdir()}
    assert extra == {"DOWNLOADED"}
    assert files(new) == files(run)


def test_bad_urls_are_refused_and_leave_nothing(tmp_path):
    with pytest.raises(InputError, match="Unknown kind of URL 'nosuch'"):
        train(tmp_path / "run", upload="nosuch://a")
    with pytest.raises(InputError, match="no run at"):
        zoo_core.resume((tmp_path / "absent").as_uri(), out=tmp_path / "run")
    with pytest.raises(InputError, match="no policy at"):
        zoo_core.evaluate((tmp_path / "absent").as_uri())
    with pytest.raises(InputError, match="`out` is for"):
        zoo_core.resume(tmp_path, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_credentials_reach_no_output_and_no_file(tmp_path, monkeypatch):
    url = f"memory://someone:{SECRET}@bucket/run?token=t0ken"

    def refuse(*_):
        raise PermissionError(f"{url} turned down {SECRET} and t0ken")

    monkeypatch.setattr("fsspec.core.url_to_fs", refuse)
    run = str(tmp_path / "run")
    commands = [
        ["train", "ppo", "CartPole-v1", "--steps", "1", "--eval-every", "0", "--no-accel", "--set", "rollout_steps=4"],
        ["resume", run, "--steps", "64"],
        ["resume", url, "--out", str(tmp_path / "new")],
        ["eval", url],
        ["train", "ppo", "CartPole-v1", "--init-from", url],
    ]
    commands[0] += ["--out", run, "--upload", url]
    results = [CliRunner().invoke(app, [*command, "--debug"]) for command in commands]
    assert [result.exit_code for result in results] == [0, 0, 1, 1, 2]
    assert "Not uploaded to memory://***@bucket/run?***" in results[0].stderr
    assert "were not saved" in results[1].stderr
    everything = "".join(result.output for result in results).encode()
    everything += b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not [secret for secret in (SECRET, "someone", "t0ken") if secret.encode() in everything]


@pytest.mark.parametrize(("asked", "disabled"), [(None, "true"), ("false", "false")])
def test_botocore_is_kept_from_the_metadata_address_unless_asked(monkeypatch, asked, disabled):
    def stop_here(*_, **__):
        raise LookupError(os.environ["AWS_EC2_METADATA_DISABLED"])

    monkeypatch.setattr("fsspec.core.url_to_fs", stop_here)
    monkeypatch.setattr("zoo_core.storage.remote.store.import_extra", lambda *_, **__: None)
    monkeypatch.setattr("fsspec.get_filesystem_class", lambda _: None)
    monkeypatch.setattr(os, "environ", {} if asked is None else {"AWS_EC2_METADATA_DISABLED": asked})
    with pytest.raises(LookupError, match=disabled):
        Store("s3://bucket/run").sizes()


class S3:
    """moto's server behind a switch."""

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        self.app, self.down, self.refused = create_backend_app("s3"), False, 0
        self.fault = lambda request: None
        self.server = make_server("127.0.0.1", 0, self, threaded=True)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def __call__(self, request, respond):
        if fault := self.fault(request):
            self.refused += 1
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            body = f"<Error><Code>{fault[1]}</Code><Message>No</Message></Error>".encode()
            respond(f"{fault[0]} No", [("Content-Length", str(len(body))), ("Connection", "close")])
            return [body]
        if not self.down:
            return self.app(request, respond)
        self.refused += 1
        respond("503 Service Unavailable", [("Content-Length", "0"), ("Connection", "close")])
        return [b""]


@pytest.fixture
def s3(monkeypatch):
    import s3fs

    server = S3()
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server.port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    s3fs.S3FileSystem(endpoint_url=settings["AWS_ENDPOINT_URL"], skip_instance_cache=True).makedirs("bucket", True)
    yield server
    server.server.shutdown()


def test_s3_with_an_outage_in_the_middle(tmp_path, s3, caplog):
    url, store = f"s3://dummy:{SECRET}@bucket/runs/a", Store("s3://bucket/runs/a")
    random_states = []

    def go_down():
        wait_until(lambda: "checkpoints/step-000000000016.zip" in store.sizes())
        s3.down = True
        random_states.append(random.getstate())

    def come_back():
        wait_until(lambda: s3.refused >= 9)
        random_states.append(random.getstate())
        s3.down = False

    run = train(tmp_path / "run", upload=url, observers=[At({32: go_down, 64: come_back})])
    assert s3.refused >= 3
    assert random_states[0] == random_states[1]
    assert caplog.text.count("Could not upload to s3://***@bucket/runs/a") == 1
    assert "works again" in caplog.text
    assert SECRET not in caplog.text + (run / "run.json").read_text()
    assert files(zoo_core.resume(url, out=tmp_path / "same").run_dir) == files(run)
    assert zoo_core.evaluate(url, episodes=2) == zoo_core.evaluate(run, episodes=2)
    with pytest.raises(InputError, match="another run"):
        train(tmp_path / "other", upload=url)

    there = zoo_core.resume(url, out=tmp_path / "there", steps=128, observers=[]).run_dir
    here = zoo_core.resume(run, steps=128, observers=[]).run_dir
    assert (there / "policy.safetensors").read_bytes() == (here / "policy.safetensors").read_bytes()

    s3.down = True
    with pytest.raises(RunError, match="Could not download"):
        zoo_core.resume(url, out=tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("answer", [(412, "PreconditionFailed"), (501, "NotImplemented")])
def test_a_claim_is_kept_however_the_store_refuses_a_second(s3, answer):
    store = Store(f"s3://bucket/claimed/{answer[0]}")
    store.create("upload.json", b"first")
    s3.fault = lambda request: "HTTP_IF_NONE_MATCH" in request and answer
    with pytest.raises(FileExistsError):
        store.create("upload.json", b"second")
    assert store.read("upload.json") == b"first"


def test_s3_without_conditional_writes_and_with_passing_errors(tmp_path, s3):
    url, requests = "s3://bucket/runs/b", itertools.count()
    s3.fault = lambda request: "HTTP_IF_NONE_MATCH" in request and (501, "NotImplemented")
    run = train(tmp_path / "run", upload=url, steps=32)
    assert s3.refused == 1
    s3.fault = lambda request: next(requests) % 5 == 0 and (500, "InternalError")
    assert files(zoo_core.resume(url, out=tmp_path / "same").run_dir) == files(run)
    assert s3.refused > 3
    zoo_core.resume(run, steps=64)
    assert files(zoo_core.resume(url, out=tmp_path / "later").run_dir) == files(run)
