import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo_core.api import InputError
from zoo_core.settings.documents import MAX_ALIASES, MAX_BYTES, read_document

EXPECTED = {"name": "café // #1", "steps": 1_000_000, "config": {"rate": 1e-4, "hidden": [8, 8], "double": True}}
TEXTS = {
    "toml": '# é\nname = "café // #1"\nsteps = 1e6\n[config]\nrate = 1e-4 # low\nhidden = [8, 8]\ndouble = true\n',
    "yaml": '# é\nname: "café // #1"\nsteps: 1_000_000\nconfig:\n  rate: 1e-4\n  hidden: [8, 08]\n  double: yes\n',
    "json": '// é\n{"name": "café // #1", /* a\nb */ "steps": 1e6,\n'
    '"config": {"rate": 1e-4, "hidden": [8, 8,], "double": true}, // end\n}',
}


def read(folder, suffix, content):
    path = folder / f"mon réglage.{suffix}"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_document(path)


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_reads_the_same(tmp_path, suffix, encoding, newline):
    assert read(tmp_path, suffix, TEXTS[suffix].replace("\n", newline).encode(encoding)) == EXPECTED


@pytest.mark.parametrize("suffix", TEXTS)
def test_text_pasted_from_a_web_page_reads_the_same(tmp_path, suffix):
    pasted = f"```{suffix}\n{TEXTS[suffix]}\n```\n".replace(" ", "\xa0")
    assert read(tmp_path, suffix, pasted) == EXPECTED | {"name": "café\xa0//\xa0#1"}


@pytest.mark.parametrize("name", ["\u2192x", "\u03bb \u03b3x", "\xd7", "\xb5=0.1 \xb12\xb0", "\u65e5\u672c\u8a9e" * 40])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_short_files_with_unusual_signs_are_not_misread(tmp_path, name, encoding):
    assert read(tmp_path, "toml", f'a="{name}"'.encode(encoding)) == {"a": name}


@pytest.mark.parametrize(("comment", "encoding"), [("\u3001\u8a2d\u5b9a", "shift-jis"), ("\u0165", "cp1250")])
def test_a_comment_in_another_code_page_does_no_harm(tmp_path, comment, encoding):
    assert read(tmp_path, "yaml", f"# {comment}\nsteps: 5\n".encode(encoding)) == {"steps": 5}


def test_json_takes_hash_comments_too(tmp_path):
    assert read(tmp_path, "json", '# "\n{/* # " */ "a": "#", # /*\n"b": [1,], // end\n} # end') == {"a": "#", "b": [1]}


def test_yaml_has_no_surprising_scalars(tmp_path):
    text = "a: 010\nb: 1:30\nc: 2026-01-02\non: 1e3\n1: '1e3'\nbase: &b {x: 1, y: 2}\nmore: {<<: *b, y: 3}\n"
    assert read(tmp_path, "yml", text) == {
        "a": 10,
        "b": "1:30",
        "c": "2026-01-02",
        "on": 1000.0,
        "1": "1e3",
        "base": {"x": 1, "y": 2},
        "more": {"x": 1, "y": 3},
    }


ALIAS_BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(10))
MISTAKES = [
    ("toml", "a = 1\nb = 2\na = 3\n", "line 3: the key 'a' is given twice"),
    ("toml", "[c]\na = 1\n[c]\n", "line 3: the key 'c' is given twice"),
    ("toml", "c = {a = 1, a = 2}", "line 1: the key 'a' is given twice"),
    ("yaml", "c:\n  a: 1\n  a: 2\n", "line 3: the key 'a' is given twice"),
    ("json", '{"c": {"a": 1},\n"a": 1,\n"\\u0061": 2}', "line 3: the key 'a' is given twice"),
    ("json", '{"a": {"b": 1},\n"a": {}}', "line 2: the key 'a' is given twice"),
    ("toml", "a = 1\nenv = CartPole\n", "line 2: not valid TOML.*in quotes"),
    ("toml", "env = \u201cCartPole\u201d\n", "curly quotes"),
    ("toml", "steps = 20,000\n", "without commas"),
    ("yaml", "a:\n\tb: 1\n", "line 2: not valid YAML.*spaces"),
    ("yaml", "a: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ("json", "/* one\ntwo */ {\n'a': 1}", "line 3: not valid JSON"),
    ("json", "[1]", "top level"),
    ("toml", "# nothing\n", "no settings"),
    ("json", "", "no settings"),
    ("txt", "a = 1", r"\.toml, \.yaml or \.json"),
    ("toml", b"PK\x03\x04\x00\x00", "not a text file"),
    ("toml", "#" * (MAX_BYTES + 1), "larger than 256 KiB"),
    ("toml", "a = " + "[" * 100_000, "nested"),
    ("toml", "a." * 100_000 + "a = 1", "nested"),
    ("yaml", "a: " + "[" * 100_000, "nested"),
    ("json", "[" * 100_000, "nested"),
    ("yaml", "a: &a [*a]", "nested"),
    ("yaml", "a: &a 1\nb: [" + "*a," * (MAX_ALIASES + 1) + "]", "more than 100 aliases"),
    ("yaml", ALIAS_BOMB, "more than 100,000 values"),
    ("json", '{"a": ' + "9" * 5000 + "}", "cannot be read"),
]


@pytest.mark.parametrize(("suffix", "content", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_names_the_file_and_the_cause(tmp_path, suffix, content, message):
    with pytest.raises(InputError, match=f"mon réglage.{suffix}.*{message}"):
        read(tmp_path, suffix, content)


def test_merges_of_merges_stay_small(tmp_path):
    text = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(45))
    assert read(tmp_path, "yaml", text)["a45"] == {"x": 1}


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.toml: the file cannot be read"):
        read_document(tmp_path / "gone.toml")


words = st.text('ab#/*",:[]{}\\ é', max_size=6)
values = st.recursive(
    words | st.integers() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(words, values, max_size=3))
def test_what_a_library_writes_is_read_back(tmp_path_factory, document):
    folder = tmp_path_factory.getbasetemp()
    assert read(folder, "json", json.dumps(document)) == document
    assert read(folder, "yaml", yaml.safe_dump(document)) == document
