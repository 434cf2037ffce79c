"""Objects for workers to host, in a module that the workers can import."""

import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from zoo_core.api import InputError


class Toy:
    def __init__(self, name="toy", farewell=None):
        self.name, self.farewell, self.kept = name, farewell, np.zeros(2)
        self.first_draws = self.draw()

    def echo(self, *args):
        return self.name, *args

    def keep(self, array):
        self.kept = array

    def bump(self):
        self.kept += 1
        return self.kept

    def draw(self):
        return random.random(), float(np.random.rand())

    def draws(self):
        return self.first_draws, self.draw()

    def read(self, handle):
        return handle.get().copy(), handle.get().flags.writeable

    def run(self, function):
        return function()

    def fail(self):
        raise KeyError("no such lever")

    def refuse(self):
        raise InputError("The lever is stuck. Oil it.")

    def wait_for(self, path):
        while not Path(path).exists():
            time.sleep(0.01)
        return self.name

    def break_once(self, how, marker, handle):
        if not Path(marker).exists():
            Path(marker).write_text(str(os.getpid()))
            self.break_down(how)
        return float(handle.get().sum())

    def break_down(self, how):
        if how == "exit":
            os._exit(7)
        time.sleep(3600)

    def loaded(self, module):
        return module in sys.modules

    def close(self):
        if self.farewell:
            Path(self.farewell).write_text(self.name)


def gone(pids, seconds=30):
    """Whether all these processes end within the time. One that nobody has reaped yet has ended too."""

    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return eventually(lambda: not any(map(running, pids)), seconds)


def eventually(condition, seconds=120):
    limit = time.monotonic() + seconds
    while not condition() and time.monotonic() < limit:
        time.sleep(0.02)
    return condition()
