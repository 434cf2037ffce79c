"""The observers through which `zoo train` tells time_to_solve.py and start_up.py where it stands."""

from zoo_core.api import Observer


class Marks(Observer):
    started = False

    def record(self, step, metrics):
        if not self.started:
            self.started = True
            print("MARK", flush=True)
        if "eval/return" in metrics:
            print("MARK", metrics["eval/return"], flush=True)


class FirstUpdate(Observer):
    done = False

    def record(self, step, metrics):
        if not self.done and metrics.get("train/updates"):
            self.done = True
            print("MARK", flush=True)
