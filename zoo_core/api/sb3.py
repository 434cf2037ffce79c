"""How Stable-Baselines3's algorithms and settings correspond to ours."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

_ACTOR_CRITIC = {
    "torsos.0 actor.outputs": "pi_features_extractor mlp_extractor.shared_net mlp_extractor.policy_net action_net",
    "torsos.-1 critic": "vf_features_extractor mlp_extractor.shared_net mlp_extractor.value_net value_net",
}


@dataclass(frozen=True, kw_only=True)
class SB3Mapping:
    """An algorithm's counterpart in Stable-Baselines3, for `zoo import` and for RL Zoo's files as presets."""

    policy_modules: tuple[str, ...]
    """The modules that define its policy classes, such as `stable_baselines3.sac.policies`."""
    marks: Mapping[str, Any] = field(default_factory=dict)
    """Attributes that tell its models from others with the same policy, each with its value or `...` for any."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Its defaults, by its own names, with those of `policy_kwargs` among them and `cnn_net_arch` for a CnnPolicy."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """Our settings that switch off what it does not have."""
    networks: Mapping[str, str] = field(default_factory=_ACTOR_CRITIC.copy)
    """Each network as our modules and as its own, in order and separated by spaces; the one that acts comes first.

    Their convolutions and dense layers are paired off. `a+b` is one layer with the outputs of both, and `{n}` counts
    Q networks that also take the action. The default is for `zoo_core.nets.ActorCritic`.
    """
    tensors: Mapping[str, str] = field(default_factory=dict)
    """Other entries of our `state_dict`, with its names for them. One that either side lacks is passed over."""
    options_last: bool = False
    """Whether it lays out its outputs as [quantiles, options] where ours are [options, quantiles]."""


_CHOSEN = "the networks are chosen from the spaces, and `recurrent=true` adds an LSTM"
_CORRELATED = "noise_beta=1 gives exploration that is correlated in time instead"
# For each name, our settings that may stand for it, in order of preference, with any difference in meaning.
NAMES: Mapping[str, Mapping[str, str]] = {
    "n_envs": {"num_envs": ""},
    "n_steps": {"rollout_steps": "", "n_step": ""},
    "n_epochs": {"epochs": ""},
    "batch_size": {"batch_size": "", "minibatch_size": ""},
    "clip_range": {"clip": "a schedule goes in `clip_schedule`"},
    "ent_coef": {
        "entropy_coefficient": "",
        "temperature": "it is only the first value, as with auto_0.1, unless learn_temperature=false",
    },
    "vf_coef": {"value_coefficient": "returns are normalised unless normalize_returns=false, so the loss is smaller"},
    "target_kl": {"max_kl": "it is the KL at which learning stops, so give 1.5 times `target_kl`"},
    "normalize_advantage": {"normalize_advantages": "it is over the whole rollout, not over each minibatch"},
    "train_freq": {"train_every": "it counts steps of each copy, never episodes"},
    "gradient_steps": {"updates_per_train": "for -1, give train_every times num_envs"},
    "target_update_interval": {"target_every": "it counts updates, not environment steps"},
    "exploration_fraction": {"epsilon_fraction": ""},
    "exploration_initial_eps": {"epsilon_start": ""},
    "exploration_final_eps": {"epsilon_end": ""},
    "net_arch": {"hidden": "it is a plain list of widths, and a critic with other widths takes `critic_hidden`"},
    "activation_fn": {"activation": "it is a name, such as relu"},
    "features_extractor_class": {"encoder": "it is the whole network up to the output layer"},
    "share_features_extractor": {"share_encoder": "it shares the dense layers too"},
    "log_std_init": {"initial_log_std": "it is for actions scaled to [-1, 1], not in the environment's units"},
    "lstm_hidden_size": {"recurrent_size": "it needs recurrent=true"},
    "n_critics": {"critics": ""},
    "n_quantiles": {"quantiles": ""},
    "top_quantiles_to_drop_per_net": {"dropped_quantiles": ""},
    "target_policy_noise": {"target_noise": ""},
    "noise_std": {"action_noise": ""},
    "noise_type": {"noise_beta": "it is a number: 0 for normal noise, and 2 for noise like Ornstein-Uhlenbeck's"},
    "goal_selection_strategy": {"her_strategy": ""},
    "n_sampled_goal": {"her_goals": ""},
    "optimizer_class": {"optimizer": "it is a name with any options, as in adamw(weight_decay=0.1)"},
    "optimizer_kwargs": {"optimizer": "options follow the name, as in adamw(weight_decay=0.1)"},
    "use_rms_prop": {"optimizer": "give rmsprop; the default is adam"},
    "rms_prop_eps": {"optimizer": "give rmsprop(eps=1e-5)"},
    "replay_buffer_class": {"her": "it is true or false"},
    "normalize": {"normalize_observations": "it is on by default, and `normalize_returns` is for rewards"},
    "norm_obs": {"normalize_observations": "it is on by default"},
    "norm_reward": {"normalize_returns": "it is on by default"},
    "n_timesteps": {"steps": ""},
    "total_timesteps": {"steps": ""},
    "eval_freq": {"eval_every": "it counts the steps of all copies together"},
    "n_eval_episodes": {"eval_episodes": ""},
    "save_freq": {"checkpoint_every": "it counts the steps of all copies together"},
    "env_kwargs": {"env_args": ""},
    "callback": {"callbacks": "each is a zoo_core.api.Callback"},
}
REMARKS = {
    "policy": _CHOSEN,
    "policy_kwargs": "its entries are settings like any other, such as `hidden` and `activation`",
    "clip_range_vf": "the value loss is not clipped",
    "ortho_init": "weights always start orthogonal",
    "use_sde": _CORRELATED,
    "sde_sample_freq": _CORRELATED,
    "optimize_memory_usage": "replay always stores each observation once",
    "tensorboard_log": "TensorBoard's events are always written, in the run's folder",
    "verbose": "the `zoo` logger has the messages",
    "frame_stack": "frames are stacked by the preprocessor frame-stack",
    "env_wrapper": "wrappers go in the run's `preprocess`",
}
_OF_A_RUN = {"steps", "eval_every", "eval_episodes", "checkpoint_every", "env_args", "callbacks"}


def our_name(name: str, fields: Collection[str]) -> str | None:
    return next((ours for ours in NAMES.get(name, {name: ""}) if ours in fields), None)


def explain(name: str, fields: Collection[str]) -> str | None:
    """What to use for a setting of SB3's, among the `fields` of an algorithm or of a run. None for any other name."""
    if not {"learning_rate", "gamma", "encoder", "config"} & set(fields):  # such as a preprocessor's
        return None
    if name in REMARKS:
        return f"That is Stable-Baselines3's name, and has no equivalent: {REMARKS[name]}."
    if name not in NAMES:
        return None
    options = NAMES[name]
    ours, where = our_name(name, fields), ""
    if ours is None and (ours := our_name(name, _OF_A_RUN)):
        where = f", a setting of the run (--{ours.replace('_', '-')})"
    elif ours is None and {"algorithm", "config"} <= set(fields):
        ours, where = next(iter(options)), ", among the algorithm's settings in `config`"
    elif ours is None:
        return "That is Stable-Baselines3's name for something that this algorithm lacks. See `zoo describe`."
    difference = f" Here {options[ours]}." if options[ours] else ""
    return f"That is Stable-Baselines3's name for {ours!r}{where}.{difference}"
