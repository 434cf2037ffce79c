"""Injects 1,000 seeded faults into small runs of every algorithm, and checks that nothing is lost. Linux only.

Each life of a run is forked from this process, which has already trained the same run unbroken. Cases are independent,
so `--cases` runs the soak in pieces. A seed fixes the faults and their steps; the exact instant is the system's.
"""

import argparse
import collections
import contextlib
import gc
import json
import os
import random
import resource
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import safetensors
import torch
from saved_results import load_results, save_result
from soak_parts.cases import CASES, ENDING, Case
from soak_parts.life import Life, adopt_orphans, orphans, pause_for_work
from soak_parts.store import s3_server

import zoo_core
from zoo_core.storage.remote import store as remote_store
from zoo_core.storage.remote import upload

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
FAULTS_A_RUN = 20


def outcome(folder: Path) -> tuple[dict[str, Any], list[dict[str, float]]]:
    """Every tensor and metric, and all metadata but the run's identity. Times are left out."""
    policies: dict[str, Any] = {}
    for path in folder.glob("*.safetensors"):
        with safetensors.safe_open(path, "numpy") as file:
            tensors = {name: file.get_tensor(name).tobytes() for name in file.keys()}  # noqa: SIM118
            policies[path.name] = tensors, json.loads(file.metadata()["zoo"]) | {"run": None}
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return policies, [{tag: value for tag, value in line.items() if not tag.startswith("time/")} for line in lines]


class DisturbedRun:
    """Raises AssertionError for anything that goes against the docs."""

    def __init__(self, case: Case, folder: Path, faults: list[str], rng: random.Random, store: Any) -> None:
        self.case, self.folder, self.rng, self.store = case, folder, rng, store
        self.settings = case.settings | ({"upload": f"s3://bucket/{folder.name}"} if store else {})
        self.total_steps = self.settings["steps"] * len(self.settings.get("agents", [None]))
        self.waiting = sorted((max(0, round(rng.uniform(-0.05, 0.8) * self.total_steps)), kind) for kind in faults)
        self.landed: collections.Counter[str] = collections.Counter()
        self.safe_step = 0
        """Of the last checkpoint that the run announced."""

    def live(self) -> bool:
        """One life, up to the first fault that ends it. Says whether the run has finished."""
        known = {child.pid for child in psutil.Process().children()}
        ends = [n for n, (_, kind) in enumerate(self.waiting) if self._ends_life(kind)]
        life = Life(self._train, [step for step, _ in self.waiting[: ends[0] + 1 if ends else None]])
        last = None
        while (report := life.next_report())[0] in ("start", "checkpoint", "due"):
            if report[0] == "start":
                assert report[1] >= self.safe_step, f"it went back from step {self.safe_step} to {report[1]}"
            elif report[0] == "checkpoint":
                self.safe_step = report[1]
            else:
                self._inject(last := self.waiting.pop(0)[1], life)
        ending, detail = report
        if ending != "died":
            assert life.next_report() in (("left", []), ("died", None)), "it left a process behind"
        life.process.join()
        assert not orphans(known), "a worker outlived it"
        if ending == "finished" or self.safe_step >= self.total_steps:  # the fault came too late
            return ending == "finished"
        assert last is not None, f"with no fault, it {ending}: {detail}"
        self._check_ending(last, ending, detail)
        self.landed[last] += 1
        self.landed["killed in mid-write"] += last == "kill" and any(self.folder.rglob("[!u]*.partial"))
        return False

    def _ends_life(self, kind: str) -> bool:
        return kind in ENDING or (kind == "dead worker" and not self.settings["worker_restarts"])

    def _train(self, observers: list[Any]) -> Any:
        if (self.folder / "run.json").exists():
            return zoo_core.resume(self.folder, observers=observers)
        return zoo_core.train(**self.settings, out=self.folder, observers=observers)

    def _check_ending(self, fault: str, ending: str, detail: Any) -> None:
        expected = {
            "kill": ending == "died",
            "signal": ending == "interrupted" and detail == self.safe_step,
            "full disk": ending == "failed" and detail.startswith("RunError: Could not write"),
            "dead worker": ending == "failed" and detail.startswith("RunError: Worker"),
        }
        assert expected.get(fault), f"after {fault!r}, it {ending}: {detail}"

    def _inject(self, kind: str, life: Life) -> None:
        pid, rng = life.process.pid, self.rng
        if kind == "second process":
            ending, detail = Life(self._train).ending()
            assert "Another process is using" in str(detail), f"a second process {ending}: {detail}"
        elif kind == "store outage":
            with self.store.get_lock():  # on top of what is left, so that every outage meets requests
                self.store.value += rng.choice((1, 1, 2, 6))
        life.pipe.send("go on")
        # A third of the faults are aimed at the writing of a checkpoint.
        aimed, seconds = rng.random() < 1 / 3, rng.uniform(0, 0.004)
        with contextlib.suppress(OSError):
            pause_for_work(pid, 0.03 if aimed else seconds, lambda: aimed and self._is_writing())
        if kind == "kill":
            os.kill(pid, signal.SIGKILL)
        elif kind == "signal":
            number = rng.choice(SIGNALS)
            for process in (pid, *(child.pid for child in psutil.Process(pid).children())):  # as a scheduler does
                os.kill(process, number)
        elif kind == "full disk":  # the kernel then cuts short any write past this offset in a file
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (rng.randint(0, 8000),) * 2)
        elif kind == "dead worker":
            if not (workers := [w for w in psutil.Process(pid).children() if w.status() != psutil.STATUS_ZOMBIE]):
                return
            rng.choice(workers).kill()
        elif kind == "rename":
            old, self.folder = self.folder, self.folder.rename(f"{self.folder}+")
            old.mkdir()
        self.landed[kind] += not self._ends_life(kind)

    def _is_writing(self) -> bool:
        return any(self.folder.glob("checkpoints/*.partial"))

    def check_result(self, unbroken: Any) -> None:
        policies, lines = found = outcome(self.folder)
        if self.case.exact:
            assert found == unbroken, "its weights or metrics differ from an unbroken run's"
        steps = [line["step"] for line in lines]
        assert steps == sorted(set(steps)), "its log repeats a step"
        finals = {description["steps"] for name, (_, description) in policies.items() if name.startswith("policy")}
        assert finals == {steps[-1]}, "its policy is not the final one"
        stem = self.folder.name.rstrip("+")
        strays = [path for path in self.folder.parent.glob(f"{stem}*/*") if path.parent != self.folder]
        assert not strays, f"it wrote to a folder that it had left: {strays}"
        if self.store:
            self.store.value, copy = self.rng.randint(1, 4), self.folder.with_name(f"copy of {stem}")
            self.landed["store outage of a download"] += 1
            ending = Life(lambda _: zoo_core.resume(self.settings["upload"], out=copy)).ending()
            assert ending[0] == "finished", f"its download {ending}"
            assert outcome(copy) == found, "its remote copy differs"


def soak(name: str, seed: int, scratch: Path, store: Any) -> dict[str, int]:
    """Runs are added until every fault of the case has landed, since one can come after its run has ended."""
    case, rng, counts = CASES[name], random.Random(f"{seed} {name}"), collections.Counter[str]()
    unbroken = outcome(zoo_core.train(**case.settings, out=scratch / name).run_dir)
    gc.freeze()  # or each life would copy all of this process's memory
    shared_memory = set(os.listdir("/dev/shm"))
    while missing := list((collections.Counter(case.faults) - counts).elements()):
        counts["runs"] += 1
        faults = rng.sample(missing, min(FAULTS_A_RUN, len(missing)))
        run = DisturbedRun(case, scratch / f"{name}-{counts['runs']:03d}", faults, rng, store)
        try:
            while not run.live():
                pass
            run.check_result(unbroken)
            assert set(os.listdir("/dev/shm")) <= shared_memory, "it left shared memory behind"
        except AssertionError as error:
            counts["failures"] += 1
            print(f"{name}, run {counts['runs']}: {error}", flush=True)
            if counts["failures"] == 3:
                break
        counts += run.landed
    return {"seed": seed, "failures": 0, **counts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    adopt_orphans()
    # Outages last for a number of requests, not of seconds.
    upload.RETRY_SECONDS, upload.LAST_ATTEMPTS, remote_store.RETRY_SECONDS = (0.01,), 100, (0.01,) * 4
    for name in arguments.cases:
        with contextlib.ExitStack() as stack:
            scratch, began = Path(stack.enter_context(tempfile.TemporaryDirectory())), time.monotonic()
            store = stack.enter_context(s3_server()) if "store outage" in CASES[name].faults else None
            save_result("soak", name, counts := soak(name, arguments.seed, scratch, store))
        print(f"{name} ({time.monotonic() - began:.0f} s): {json.dumps(counts)}", flush=True)
    totals = sum(map(collections.Counter, load_results("soak").values()), collections.Counter())
    faults = sum(totals[kind] for kind in {kind for case in CASES.values() for kind in case.faults})
    print(f"All saved cases: {faults} faults, {totals['failures']} failures. {json.dumps(totals)}")
    raise SystemExit(totals["failures"] > 0)


if __name__ == "__main__":
    main()
