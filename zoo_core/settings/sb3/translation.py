"""Turns hyperparameters of Stable-Baselines3 into an algorithm's settings, and names those that have no equivalent."""

import ast
from collections.abc import Collection, Mapping
from typing import Any

from zoo_core.api import InputError, SB3Mapping
from zoo_core.api.sb3 import REMARKS, our_name

ACTIVATIONS = {"Tanh": "tanh", "ReLU": "relu", "ELU": "elu", "GELU": "gelu", "SiLU": "silu", "LeakyReLU": "leaky-relu"}
_OPTIMIZERS = {"Adam": "adam", "AdamW": "adamw", "RMSprop": "rmsprop", "RMSpropTFLike": "rmsprop", "SGD": "sgd"}
_AS_HERE = {
    "ortho_init": True,
    "use_sde": False,
    "clip_range_vf": None,
    "normalize_images": True,
    "enable_critic_lstm": True,
    "shared_lstm": False,
    "n_lstm_layers": 1,
    "n_critics": 2,
    "n_steps": 1,
    "target_update_interval": 1,
    "normalize_advantage": False,
}
"""The values at which a setting that an algorithm lacks here makes no difference."""
_NEEDLESS = ("optimize_memory_usage", "verbose", "tensorboard_log", "handle_timeout_termination")
_TABLES = ("policy_kwargs", "replay_buffer_kwargs", "features_extractor_kwargs")
_LONGEST_EXPRESSION = 2000


def parse_expression(name: str, value: Any) -> Any:
    """Python text such as `dict(activation_fn=nn.ReLU)` as data. What is not a literal stays text, and is never run."""
    if not isinstance(value, str):
        return value
    try:
        if len(value) > _LONGEST_EXPRESSION:
            raise ValueError(f"it is over {_LONGEST_EXPRESSION:,} characters long")
        return _data(ast.parse(value.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{name} cannot be read ({error}). Write it as dict(key=value, ...).") from None


def _data(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]) if all(keyword.arg for keyword in node.keywords):
            return {keyword.arg: _data(keyword.value) for keyword in node.keywords}
        case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
            return {str(_data(key)): _data(item) for key, item in zip(node.keys, node.values, strict=True) if key}
        case ast.List() | ast.Tuple():
            return [_data(item) for item in node.elts]
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ast.unparse(node)


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """With the entries of `policy_kwargs` and the like among the others."""
    values = dict(values)
    for name in _TABLES:
        table = parse_expression(name, values.pop(name, None) or {})
        if not isinstance(table, dict):
            raise InputError(f"{name} is {table!r}, which is read and never run. Write it as dict(key=value, ...).")
        values |= table
    return values


def class_name(value: Any) -> str:
    return str(value).rpartition(".")[2]


class Translation:
    """`config` has our settings, `missing` what could not be carried over, and `differences` what changed meaning."""

    def __init__(self, given: Mapping[str, Any], fields: Collection[str], mapping: SB3Mapping | None) -> None:
        self._given, self._fields = flattened(given), fields
        self._all = {**(mapping.defaults if mapping else {}), **self._given}
        self._left = dict(self._all)
        self.config: dict[str, Any] = dict(mapping.config) if mapping else {}
        self.missing: list[str] = []
        self.differences: list[str] = []
        steps = self._networks, self._normalisation, self._entropy, self._pace, self._optimizer, self._hindsight
        for step in (*steps, self._noise, self._the_rest):
            step()

    def _set(self, name: str, **settings: Any) -> None:
        """Carry over the setting `name`, if the algorithm has all these."""
        if all(key in self._fields for key in settings):
            self.config |= settings
        else:
            self._lack(name)

    def _lack(self, name: str) -> None:
        if name in self._given and name not in _NEEDLESS and self._given[name] != _AS_HERE.get(name):
            self.missing.append(f"{name}={self._given[name]}" + (f" ({REMARKS[name]})" if name in REMARKS else ""))

    def _networks(self) -> None:
        policy, left = class_name(self._left.pop("policy", "MlpPolicy")), self._left
        if "Lstm" in policy:
            self._set("policy", recurrent=True, recurrent_size=left.pop("lstm_hidden_size", 256))
        if policy.replace("Lstm", "") not in ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"):
            self._lack("policy")
        widths, convolutional = left.pop("net_arch", None), policy.startswith("Cnn")
        if convolutional and "net_arch" not in self._given:
            widths = left.get("cnn_net_arch", [])
        first = [left.pop("features_dim", 512)] if convolutional else []
        if convolutional:
            self._set("policy", encoder="sb3-cnn")
        if widths is not None:
            actor, critic = _split_widths(widths)
            self._set("net_arch", hidden=[*first, *actor])
            if critic != actor:
                self._set("net_arch", critic_hidden=[*first, *critic])
        if "activation_fn" in left:
            if activation := ACTIVATIONS.get(class_name(left.pop("activation_fn"))):
                self._set("activation_fn", activation=activation)
            else:
                self._lack("activation_fn")
        if left.get("use_sde") and "log_std_init" in self._given:  # it is then the spread of a matrix of noise
            del left["log_std_init"]
            self._lack("log_std_init")

    def _normalisation(self) -> None:
        if "normalize" not in self._left:
            return
        wanted = parse_expression("normalize", self._left.pop("normalize"))
        if not isinstance(wanted, bool | dict):
            raise InputError(f"normalize is {wanted!r}. Write true, false or dict(norm_obs=True, norm_reward=False).")
        options = dict(wanted) if isinstance(wanted, dict) else {}
        for name, ours in (("norm_obs", "normalize_observations"), ("norm_reward", "normalize_returns")):
            on = options.pop(name, isinstance(wanted, dict) or bool(wanted))
            if ours in self._fields:
                self.config[ours] = on
            elif on:
                self.missing.append(f"normalize: {name}=True")
        self.missing += [f"normalize: {name}={value}" for name, value in options.items()]

    def _entropy(self) -> None:
        left = self._left
        if left.get("target_entropy") == "auto":
            del left["target_entropy"]
        if left.get("target_kl") is not None:
            self._set("target_kl", max_kl=1.5 * _number("target_kl", left.pop("target_kl")))
        if "ent_coef" in left and our_name("ent_coef", self._fields) == "temperature":
            text = str(left.pop("ent_coef"))
            first = _number("ent_coef", text.removeprefix("auto").removeprefix("_") or 1)
            self._set("ent_coef", temperature=first, learn_temperature=text.startswith("auto"))

    def _pace(self) -> None:
        left, every = self._left, self._left.pop("train_freq", None)
        if isinstance(every, list) and every[1:] == ["step"]:
            every = every[0]
        if isinstance(every, list):
            self._lack("train_freq")
            every = 1
        if every is not None:
            self._set("train_freq", train_every=every)
        steps_a_round = max(1, _number("train_freq", every or 1) * _number("n_envs", self._all.get("n_envs", 1)))
        if left.get("gradient_steps") == -1:
            left["gradient_steps"] = round(steps_a_round)
        if "target_update_interval" in left and "target_every" in self._fields:
            # SB3 copies its network while it acts, and so at most once for each round of updates.
            rounds = max(
                1, round(_number("target_update_interval", left.pop("target_update_interval")) / steps_a_round)
            )
            self.config["target_every"] = round(rounds * _number("gradient_steps", left.get("gradient_steps", 1)))
        if left.get("learning_starts") == 0:
            left["learning_starts"] = 1
        if "learning_starts" in left and "random_steps" in self._fields:
            self.config["random_steps"] = self._all["learning_starts"]

    def _noise(self) -> None:
        if (kind := self._left.pop("noise_type", "normal")) == "ornstein-uhlenbeck" and "noise_beta" in self._fields:
            self.config["noise_beta"] = 2
            self.differences.append("Ornstein-Uhlenbeck noise becomes noise_beta=2, with noise_std as its deviation")
        elif kind != "normal":
            self._lack("noise_type")

    def _optimizer(self) -> None:
        left, names = self._left, ("optimizer_class", "optimizer_kwargs", "use_rms_prop", "rms_prop_eps")
        kind, options, rmsprop, eps = (left.pop(name, None) for name in names)
        if kind is None and rmsprop:
            kind, options = "RMSprop", {"eps": eps or 1e-5}
        if kind is None and not options:
            return
        options, kind = options or {}, class_name(kind or "Adam")
        known = kind in _OPTIMIZERS and isinstance(options, dict) and all(map(str.isidentifier, options))
        if not known or "optimizer" not in self._fields:
            for name in names:
                self._lack(name)
            return
        self.config["optimizer"] = f"{_OPTIMIZERS[kind]}({', '.join(f'{k}={v!r}' for k, v in options.items())})"
        if kind == "RMSpropTFLike":
            self.differences.append("RMSpropTFLike becomes PyTorch's RMSprop, which adds eps outside the root")

    def _hindsight(self) -> None:
        if class_name(self._left.get("replay_buffer_class")) == "HerReplayBuffer":
            del self._left["replay_buffer_class"]
            self._set("replay_buffer_class", her=True)

    def _the_rest(self) -> None:
        for name, value in self._left.items():
            if (ours := our_name(name, self._fields)) is None or ours in ("encoder", "her"):
                self._lack(name)
            elif value is None:
                continue
            elif isinstance(value, str) and value.startswith("lin_"):
                self.config[ours] = _number(name, value.removeprefix("lin_"))
                self._set(name, **{f"{ours}_schedule": "linear"})
            else:
                self.config[ours] = value
                if f"{ours}_schedule" in self._fields:
                    self.config[f"{ours}_schedule"] = "constant"
                if name == "log_std_init" and name in self._given:
                    self.differences.append("log_std_init is taken for actions scaled to [-1, 1]")


def _split_widths(widths: Any) -> tuple[list[Any], list[Any]]:
    """Those of the actor and of the critic. Layers that older versions shared are given to both."""
    shared: Any = [] if isinstance(widths, dict) else widths
    own = widths if isinstance(widths, dict) else {}
    if isinstance(shared, list) and shared and isinstance(shared[-1], dict):
        shared, own = shared[:-1], shared[-1]
    parts: list[Any] = [shared, *own.values()]
    if not all(isinstance(part, list) for part in parts) or set(own) - {"pi", "vf", "qf"}:
        raise InputError(f"net_arch is {widths!r}. Write it as [64, 64] or dict(pi=[64], vf=[64]).")
    return shared + own.get("pi", []), shared + own.get("vf", own.get("qf", []))


def _number(name: str, value: Any) -> float:
    try:
        if abs(number := float(value)) < 1e18:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} holds {value!r} where a number belongs. Correct it.")
