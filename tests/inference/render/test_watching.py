import functools
import os
import subprocess
import time
from contextlib import closing

import imageio_ffmpeg
import numpy as np
import psutil
import pytest
from PIL import Image, ImageSequence
from typer.testing import CliRunner

import zoo_core
from leagues import QUIET, RIVALS
from saved_policy_worlds import Fading, Sampled, make_lively, short_run
from small_worlds import Guessing
from tiny_runs import contents
from zoo_core.api import InputError, Observer, RunError
from zoo_core.cli.app import app
from zoo_core.inference.render import live_view
from zoo_core.inference.render.frames import quiet_devices
from zoo_core.inference.render.window import WindowClosed, open_window
from zoo_core.settings.run import RunSettings
from zoo_core.storage.folder import RunFolder
from zoo_core.training.loop import Run
from zoo_core.training.monitoring.monitor import Monitor
from zoo_core.training.planning.run import plan_run

REDS = [40 + 15 * step for step in range(13)]


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return make_lively(short_run(tmp_path_factory.mktemp("run"), Fading))


@pytest.fixture
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("sys.platform", "linux")


def gif_frames(path):
    with Image.open(path) as image:
        return [(np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(image)]


def test_a_gif_holds_every_frame_of_the_episodes_that_a_plain_evaluation_plays(policy, tmp_path, no_display):
    result = zoo_core.evaluate(policy, Fading, video=tmp_path / "a.GIF")
    assert result.returns == zoo_core.evaluate(policy, Fading, episodes=3).returns
    frames = gif_frames(tmp_path / "a.GIF")
    assert [tuple(frame[-1, -1]) for frame, _ in frames] == [(red, 0, 0) for red in REDS] * 3
    assert {(frame.shape, duration) for frame, duration in frames} == {((21, 33, 3), 50)}


def test_a_fast_environment_keeps_its_pace_in_a_gif(policy, tmp_path):
    zoo_core.evaluate(policy, lambda: Fading(fps=130), episodes=1, video=tmp_path / "a.gif")
    assert [duration for _, duration in gif_frames(tmp_path / "a.gif")] == [20] * 5


def test_an_mp4_with_odd_sides_and_an_awkward_name(policy, tmp_path, monkeypatch, no_display):
    monkeypatch.chdir(tmp_path)
    zoo_core.evaluate(policy, Fading, episodes=1, video="-my video.mp4")
    reader = imageio_ffmpeg.read_frames(str(tmp_path / "-my video.mp4"))
    header = next(reader)
    assert (header["size"], header["fps"]) == ((34, 22), 20)
    np.testing.assert_allclose([np.frombuffer(f, np.uint8).reshape(22, 34, 3)[8, 8, 0] for f in reader], REDS, atol=8)


def test_the_command_records_cartpole_without_a_display(tmp_path, no_display):
    run = short_run(tmp_path / "run", "CartPole-v1")
    arguments = ["eval", str(run), "--episodes", "1", "--max-steps", "3", "--video", str(tmp_path / "a.gif")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    frames = gif_frames(tmp_path / "a.gif")
    assert [frame.shape for frame, _ in frames] == [(400, 600, 3)] * 4
    assert frames[0][0].std() > 10
    assert "SDL_VIDEODRIVER" not in os.environ


class Breaking(Fading):
    def render(self):
        return super().render() if self.steps < 3 else None


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [(Fading, "a.avi", "MP4 or a GIF"), (Sampled, "a.gif", "render mode"), (Breaking, "new/a.mp4", "gave shape")],
)
def test_a_video_that_cannot_be_made_leaves_no_file(policy, tmp_path, env, name, message):
    with pytest.raises(InputError, match=message):
        zoo_core.evaluate(policy, env, video=tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_failing_encoder_is_reported(policy, tmp_path, monkeypatch):
    popen = subprocess.Popen

    def with_unknown_codec(command, **options):
        return popen(["absent" if word == "libx264" else word for word in command], **options)

    monkeypatch.setattr(subprocess, "Popen", with_unknown_codec)
    with pytest.raises(RunError, match="Could not write the video"):
        zoo_core.evaluate(policy, Fading, episodes=1, video=tmp_path / "a.mp4")
    assert not list(tmp_path.iterdir())


def test_render_shows_each_frame_in_a_window(policy, monkeypatch):
    import pygame

    shown = []
    monkeypatch.setattr(pygame.display, "flip", lambda: shown.append(pygame.display.get_surface().get_at((5, 5))[0]))
    zoo_core.evaluate(policy, functools.partial(Fading, fps=1000), episodes=1, render=True)
    assert shown == REDS


def test_closing_the_window_stops_the_playing():
    import pygame

    with quiet_devices(), open_window("test") as window:
        window.show(frame := np.zeros((4, 4, 3), np.uint8), 1000)
        pygame.event.post(pygame.event.Event(pygame.QUIT))
        with pytest.raises(WindowClosed):
            window.show(frame, 1000)


def test_render_is_refused_without_a_display(policy, tmp_path, no_display):
    with pytest.raises(InputError, match="needs a display"):
        zoo_core.evaluate(policy, Fading, render=True)
    with pytest.raises(InputError, match="needs a display"):
        short_run(tmp_path / "run", Fading, render=True)
    assert not list(tmp_path.iterdir())


def test_training_with_render_is_refused_without_a_render_mode(tmp_path):
    with pytest.raises(InputError, match=r"render mode .* has none"):
        short_run(tmp_path / "run", Sampled, render=True)
    assert not list(tmp_path.iterdir())


class Telling(Fading):
    """Draws on the global random state, and in the window notes each action that it is given."""

    def __init__(self, notes, render_mode=None):
        super().__init__(render_mode, fps=200)
        self.notes = notes

    def step(self, action):
        if self.render_mode:
            with open(self.notes, "a") as file:
                file.write(f"{action}\n")
        observation, reward, *rest = super().step(action)
        return observation, reward + np.random.random() / 100, *rest


class WaitsForTheWindow(Observer):
    """At the last figures, holds the run until the window plays a whole episode of the action that is paid for."""

    def __init__(self, notes):
        self.notes, self.actions = notes, []

    def checkpoint(self, step):
        deadline = time.monotonic() + 120
        while self.actions[-12:] != ["-1"] * 12 and time.monotonic() < deadline:
            time.sleep(0.05)
            self.actions = self.notes.read_text().split() if self.notes.exists() else []


@pytest.mark.slow
def test_the_window_follows_the_policy_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(live_view, "REFRESH_SECONDS", 0)
    monkeypatch.setattr(live_view, "_REFRESH_SHARE", 1e9)
    env, waiter = functools.partial(Telling, tmp_path / "notes"), WaitsForTheWindow(tmp_path / "notes")
    settings = {"steps": 1600, "config": {"learning_rate": 0.02, "gamma": 0}}
    before = psutil.Process().children()
    watched = short_run(tmp_path / "watched", env, render=True, observers=[waiter], **settings)
    assert waiter.actions[-12:] == ["-1"] * 12
    assert psutil.Process().children() == before
    plain = short_run(tmp_path / "plain", env, **settings)
    assert contents(watched / "policy.safetensors") == contents(plain / "policy.safetensors")


class TellingWorld(Guessing):
    """In the window, notes where the hider hides."""

    metadata = Guessing.metadata | {"render_fps": 200}

    def __init__(self, notes, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.notes = notes

    def step(self, actions):
        if self.render_mode:
            with open(self.notes, "a") as file:
                file.write(f"{actions['hider_0']}\n")
        return super().step(actions)


@pytest.mark.slow
def test_the_window_of_a_league_follows_the_opponent_too(tmp_path, monkeypatch):
    monkeypatch.setattr(live_view, "REFRESH_SECONDS", 0)
    monkeypatch.setattr(live_view, "_REFRESH_SHARE", 1e9)
    notes = tmp_path / "notes"
    plan = plan_run(RunSettings.parse({"agents": RIVALS, "env": functools.partial(TellingWorld, notes), **QUIET}))
    with Run(plan, RunFolder(tmp_path), Monitor()) as run:
        run.build()
        seekers = run.league.agents["seekers"]
        view = run.enter_context(closing(live_view.LiveView(seekers.plan, seekers.trainer.policy, seekers.opponents)))
        (bias,) = [tensor for tensor in seekers.opponents[0].parameters() if tensor.shape == (3,)]
        for place in (2, 1):
            bias.data.zero_()[place] = 50
            deadline = time.monotonic() + 60
            while not notes.exists() or notes.read_text().split()[-12:] != [str(place)] * 12:
                assert time.monotonic() < deadline
                view.record(1, {})
                time.sleep(0.02)
    env = functools.partial(TellingWorld, notes)
    assert zoo_core.train(agents=RIVALS, env=env, steps=16, render=True, out=tmp_path / "run", **QUIET).env_steps


@pytest.mark.slow
def test_a_display_that_does_not_open_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "absent")
    with pytest.raises(InputError, match="needs a display, and it does not open"):
        short_run(tmp_path / "run", Fading, render=True)
    assert not list(tmp_path.iterdir())
