"""Writes frames to an MP4 or a GIF as they come, so that memory does not grow with the video."""

import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image

from zoo_core.api import InputError, RunError
from zoo_core.api.errors import import_extra
from zoo_core.storage.outputs import output_file

Encoder = Generator[None, Any, None]
"""Is sent frames, and finishes its file when it is closed."""
_GIF_TICK = 0.01
_LEAST_GIF_TICKS = 2  # viewers slow anything shorter down to a tenth of a second


class Video:
    def __init__(self, path: Path, suffix: str) -> None:
        self._path, self._encode = path, _gif if suffix == ".gif" else _mp4
        self._encoder: Encoder | None = None

    def show(self, frame: np.ndarray, fps: float) -> None:
        if self._encoder is None:
            self._size = frame.shape[1], frame.shape[0]
            self._encoder = self._encode(self._path, self._size, fps)
            next(self._encoder)
        if frame.shape[1::-1] != self._size:
            frame = np.asarray(Image.fromarray(frame).resize(self._size))
        try:
            self._encoder.send(frame)
        except OSError as error:
            reason = error.strerror or str(error).strip().splitlines()[0]
            raise RunError(f"Could not write the video: {reason}. Check the free space.") from error

    def finish(self) -> None:
        self.close()
        if self._encode is _mp4 and not _has_index(self._path):  # ffmpeg's exit status does not reach us
            raise RunError("Could not write the video: ffmpeg did not finish it. Check the free space, or use a .gif.")

    def close(self) -> None:
        if self._encoder is not None:
            self._encoder.close()


@contextlib.contextmanager
def open_video(path: str | Path) -> Iterator[Video]:
    """The file appears only if the block ends well."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".mp4", ".gif"):
        raise InputError(f"A video is an MP4 or a GIF, and {path} is neither. End its name with .mp4 or .gif.")
    if suffix == ".mp4":
        import_extra("imageio_ffmpeg", extra="video", purpose="An MP4")
    with output_file(path) as partial, contextlib.closing(Video(partial, suffix)) as video:
        yield video
        video.finish()


def _mp4(path: Path, size: tuple[int, int], fps: float) -> Encoder:
    import imageio_ffmpeg

    options = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-f", "mp4", "-movflags", "+faststart"]  # H.264 has even sides
    return imageio_ffmpeg.write_frames(
        str(path), size, fps=fps, quality=7, macro_block_size=1, ffmpeg_log_level="error", output_params=options
    )


def _has_index(path: Path) -> bool:
    """The last thing that ffmpeg does is to put the index at the front."""
    with path.open("rb") as file:
        return b"moov" in file.read(64)


def _gif(path: Path, size: tuple[int, int], fps: float) -> Encoder:
    with path.open("wb") as file:
        file.writelines(GifImagePlugin.getheader(Image.new("P", size), info={"loop": 0})[0])
        frames = written = 0
        try:
            while True:
                frame = yield
                frames += 1
                ticks = max(round(frames / fps / _GIF_TICK), _LEAST_GIF_TICKS) - written
                if ticks >= _LEAST_GIF_TICKS:
                    image = Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)
                    file.writelines(GifImagePlugin.getdata(image, duration=10 * ticks, include_color_table=True))
                    written += ticks
        finally:
            file.write(b";")
