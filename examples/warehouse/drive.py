"""Drives the robot with an exported policy. It needs ONNX Runtime and the environment, and not zoo-core."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from warehouse import Warehouse

EPISODES = 200

session, env, arrivals = onnxruntime.InferenceSession(sys.argv[1]), Warehouse(), 0
for seed in range(EPISODES):
    (observation, info), over = env.reset(seed=seed), False
    while not over:
        inputs = {"observation": observation[None], "action_mask": info["action_mask"][None].astype(bool)}
        (actions,) = session.run(["action"], inputs)
        observation, _, over, _, info = env.step(actions[0])
    arrivals += info["is_success"]
print(f"Arrived in {arrivals} of {EPISODES} episodes.")
