import pytest
import torch
from torch import nn

import zoo_core
from tiny_runs import TINY, outcome, rewind, trained
from zoo_core.api import InputError
from zoo_core.nets import OptimizerConfig
from zoo_core.nets.optimizer import SGD, Adam, AdamW, RMSprop, new_optimizer


def made(net=None, parameters=None, **settings):
    return new_optimizer(OptimizerConfig.parse(settings, "test"), net or nn.Linear(2, 2), parameters, eps=1e-5)


def test_names_and_classes_take_the_fast_path_when_it_has_their_options():
    settings = ("adam", "AdamW", "torch.optim:RMSprop", "torch.optim.SGD(momentum=0.9)", torch.optim.SGD, AdamW)
    assert [type(made(optimizer=each)) for each in settings] == [Adam, AdamW, RMSprop, SGD, SGD, AdamW]
    assert (made().eps, made(optimizer="rmsprop(eps=0.1)").eps) == (1e-5, 0.1)
    inner = made(optimizer="adam(amsgrad=true, betas=(0.5, 0.6))").inner
    assert (inner.defaults["amsgrad"], inner.defaults["eps"], inner.defaults["betas"]) == (True, 1e-5, (0.5, 0.6))


def test_groups_go_by_name_and_keep_the_order_of_the_parameters():
    net = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1), nn.Linear(1, 1)).requires_grad_()
    groups = {"*.bias": {"lr_scale": 0}, "1": {"lr_scale": 2}, "2.weight": {"lr_scale": 5}}
    optimizer = made(net, net[:2].parameters(), optimizer="sgd", parameter_groups=groups)
    optimizer.parameters.values.zero_()
    optimizer.parameters.gradients.fill_(1)
    optimizer.step(1.0)
    assert optimizer.parameters.values.tolist() == [-1, 0, -2, 0]
    assert [each.item() for each in net[:2].parameters()] == [-1, 0, -2, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "rmsporp"}, "Did you mean 'rmsprop'"),
        ({"optimizer": 3}, "not an optimiser"),
        ({"optimizer": "adam(lr=1)"}, "learning_rate"),
        ({"optimizer": "sgd(betas=1)"}, "It takes lr, momentum"),
        ({"optimizer": "sgd(momentum=much)"}, "Give a number"),
        ({"optimizer": "lbfgs"}, "one dense gradient"),
        ({"parameter_groups": {"encoder": {}}}, "They are: weight, bias"),
        ({"parameter_groups": {"bias": {"lr": 1}}}, "lr_scale"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        made(**settings)


def test_a_subclass_may_have_an_optimizer_field_of_its_own(caplog):
    class Own(OptimizerConfig):
        optimizer: str = "lion"

    assert type(new_optimizer(Own(optimizer="lion"), nn.Linear(1, 1))) is Adam
    assert "left to the trainer" in caplog.text


def test_a_run_with_one_of_pytorchs_optimisers_resumes_exactly(tmp_path):
    config = TINY["dqn"] | {"optimizer": "radam", "parameter_groups": {"*.bias": {"lr_scale": 2}}}
    trainer = trained("dqn", "CartPole-v1", tmp_path / "live", 256, config)
    assert trainer.optimizer.inner.state_dict()["state"][0]["step"] == trainer.updates > 20
    assert trainer._burst.compiled_turns == 0

    settings = {"preset": "none", "eval_every": 0, "tensorboard": False, "workers": 1, "threads": 1}
    zoo_core.train(
        "dqn", "CartPole-v1", out=(out := tmp_path / "run"), steps=512, config=config, checkpoint_every=256, **settings
    )
    expected = outcome(out)
    rewind(out)
    zoo_core.resume(out)
    assert outcome(out) == expected
