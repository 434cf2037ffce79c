"""Takes a store's URL apart, so that its credentials can be kept out of everything that is shown or saved."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote

HIDDEN = "***"
_SCHEME = re.compile(r"\s*([A-Za-z][\w+.:-]+)://")
S3_SCHEMES = ("s3", "s3a")
_CONTAINER_SCHEMES = ("abfs", "abfss", "az", "wasb", "wasbs", "oci")
"""In these, `container@account` is the place."""
_USERINFO = re.compile(r"([^/:?@]*(:[^@]*)?(@[^/@]*)*)@")  # secret keys are often pasted with their slashes unescaped
_HOST_AND_PORT = re.compile(r"[^/:?@]*:\d+[/?]")


def is_url(location: object) -> bool:
    return isinstance(location, str) and _SCHEME.match(location) is not None


def local_path(place: str, windows: bool = os.name == "nt") -> str:
    """What follows `file://`, as a path. The slash before a drive's letter belongs to the URL."""
    return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(place)) if windows else unquote(place)


@dataclass(frozen=True)
class Url:
    """As text, it shows `***` for the credentials and the query."""

    scheme: str
    place: str
    userinfo: str = field(default="", repr=False)
    query: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Text with no scheme is a folder on this machine."""
        if not (scheme := _SCHEME.match(text)):
            return cls("file", str(Path(text).expanduser().absolute()))
        name, rest, userinfo = scheme[1].lower(), text[scheme.end() :].strip(), ""
        found = _USERINFO.match(rest)
        names_container = found and name in _CONTAINER_SCHEMES and ":" not in found[1]
        if found and not names_container and (name in S3_SCHEMES or not _HOST_AND_PORT.match(rest)):
            userinfo, rest = found[1], rest[found.end() :]
        place, _, query = rest.partition("?")
        if name == "file":
            place = place.removeprefix("localhost") if place.startswith("localhost/") else place
            place = str(Path(local_path(place)).expanduser().absolute())
        return cls(name, place.rstrip("/") or place, userinfo, query)

    def __str__(self) -> str:
        place = self.place.replace("%", "%25").replace("?", "%3F") if self.scheme == "file" else self.place
        return f"{self.scheme}://{f'{HIDDEN}@' if self.userinfo else ''}{place}{f'?{HIDDEN}' if self.query else ''}"

    @property
    def lacks_credentials(self) -> bool:
        """Whether this is the shown form of a URL that had some."""
        return HIDDEN in (self.userinfo, self.query)

    @property
    def login(self) -> tuple[str, str]:
        user, _, password = self.userinfo.partition(":")
        return unquote(user), unquote(password)

    @property
    def options(self) -> dict[str, str]:
        return dict(parse_qsl(self.query.replace("+", "%2B")))  # a plus in a key is a plus

    def scrub(self, text: str) -> str:
        """`text` without anything that may be a credential."""
        pieces = [self.userinfo, self.query, *self.userinfo.split(":", 1), *self.login, *self.options.values()]
        pieces += [pair.partition("=")[2] for pair in self.query.split("&")]
        for piece in sorted(filter(None, pieces), key=len, reverse=True):
            text = text.replace(piece, HIDDEN)
        return re.sub(r"(://[^\s?]*)\?[^\s\"']+", rf"\1?{HIDDEN}", re.sub(r"://[^\s/]*@", f"://{HIDDEN}@", text))
