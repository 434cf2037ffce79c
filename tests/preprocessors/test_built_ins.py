import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from small_envs import AnySpaces, Counter
from zoo_core.api import InputError, PreprocessorSpec
from zoo_core.preprocessors.basic import RewardScale
from zoo_core.preprocessors.choice import build_chain, choose
from zoo_core.registry.discovery import Entry, Registry


def wrapped(env, text, training=True):
    return build_chain([text])[0].preprocessor.wrap(env, training=training)


def picture_env(*shape):
    return AnySpaces(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))


def test_frames_are_copied_and_never_cross_a_reset():
    env = wrapped(Counter(), "frame-stack(frames=3)")
    env.reset()
    env.step(0)
    assert env.step(0)[0].tolist() == [[0, 0], [0, 1], [0, 2]]
    assert env.reset()[0].tolist() == [[1, 0]] * 3


@pytest.mark.parametrize(
    ("text", "reward"), [("reward-clip(limit=2)", -2), ("reward-scale(factor=0.5)", -4), ("none", -8)]
)
def test_rewards_change_in_training_only(text, reward):
    assert wrapped(Counter(reward=-8), text).step(0)[1] == reward
    assert wrapped(Counter(reward=-8), text, training=False).step(0)[1] == -8


def test_time_limit_truncates():
    env = wrapped(Counter(length=99), "time-limit(steps=2)")
    env.reset()
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


def test_grey_and_resize_average():
    env = wrapped(picture_env(8, 8, 3), "image(grey=true, size=[1, 2])")
    picture = np.zeros((8, 8, 3), np.uint8)
    picture[:, :4, 0], picture[:4, 4:] = 100, 200
    assert env.observation(picture).tolist() == [[[30, 100]]]
    assert env.observation_space == spaces.Box(0, 255, (1, 1, 2), np.uint8)


def test_only_the_images_of_a_dict_are_changed():
    space = spaces.Dict(view=spaces.Box(0, 255, (200, 100, 3), np.uint8), flag=spaces.Discrete(2))
    env = wrapped(AnySpaces(space, spaces.Discrete(2)), "image")
    assert env.observation_space["view"].shape == (3, 96, 48)
    assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.parametrize(("joint", "action"), [("true", 5), ("false", [1, 2])])
def test_bins(joint, action):
    class Echo(Counter):
        action_space = spaces.Box(np.float32([0, -2]), np.float32([10, 2]))

        def step(self, action):
            return action, 0, False, False, {}

    assert wrapped(Echo(), f"bin-actions(bins=3, joint={joint})").step(action)[0].tolist() == [5, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame-stak", "Did you mean 'frame-stack'"),
        ("frame-stack(frame=2)", "Did you mean 'frames'"),
        ("frame-stack(frames=0)", "greater than or equal to 1"),
        ("frame-stack(frames=2", "closing bracket"),
        ("action-subset", "needs a value"),
        ("action-subset(actions=[5])", r"\[5\] are not in Discrete"),
        ("bin-actions", "needs a Box"),
        ("image", "found no image"),
    ],
)
def test_bad_chains(text, message):
    with pytest.raises(InputError, match=message):
        wrapped(Counter(), text)


def test_a_built_in_object_is_saved_by_name():
    assert build_chain([RewardScale(factor=2)])[0].text == "reward-scale(factor=2.0)"


def test_an_unknown_environment_gets_what_fits_its_spaces():
    assert choose(picture_env(210, 160, 3))[0] == "image"
    assert choose(picture_env(32, 32, 3))[0] == choose(Counter())[0] == "none"


def test_an_id_beats_a_rule_and_a_tie_names_both():
    def choice(*specs):
        registry = Registry([])
        registry._entries = [Entry("preprocessor", spec, f"dist{n}") for n, spec in enumerate(specs)]
        return choose(gymnasium.make("CartPole-v1"), registry)[0]

    by_rule = PreprocessorSpec(name="rule", target="", rule=lambda env: True)
    by_id = PreprocessorSpec(name="id", target="", ids=("Cart*",))
    vetoed = PreprocessorSpec(name="vetoed", target="", ids=("Cart*",), rule=lambda env: False)
    assert choice(by_rule, by_id, vetoed) == "id"
    assert choice(by_rule, vetoed) == "rule"
    with pytest.raises(InputError, match="dist0:id and dist1:id"):
        choice(by_id, by_id)
