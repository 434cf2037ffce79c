"""The observer through which `zoo train` tells time_to_solve.py where it stands."""

from zoo_core.api import Observer


class Marks(Observer):
    started = False

    def record(self, step, metrics):
        if not self.started:
            self.started = True
            print("MARK", flush=True)
        if "eval/return" in metrics:
            print("MARK", metrics["eval/return"], flush=True)
