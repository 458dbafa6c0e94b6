import pickle

import numpy as np
import pytest

import lightgrad as lg

RULES = {
    "swa": lambda swa: {},
    "swa of buffers": lambda swa: {"use_buffers": True, "avg_fn": swa.get_swa_avg_fn()},
    "swa by lists": lambda swa: {"multi_avg_fn": swa.get_swa_multi_avg_fn()},
    "ema": lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.7)},
    "ema of buffers": lambda swa: {"use_buffers": True, "multi_avg_fn": swa.get_ema_multi_avg_fn(0.7)},
}


@pytest.mark.parametrize("rule", RULES)
def test_averages_match_pytorch(torch, rule):
    def states(lib):
        rng, swa = np.random.default_rng(0), lib.optim.swa_utils
        model = lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.BatchNorm1d(2))
        averaged = swa.AveragedModel(model, **RULES[rule](swa))
        batches = lib.tensor(rng.normal(size=(4, 5, 3)), dtype=lib.float32)
        for batch in batches:
            for x in model.parameters():
                x.data.copy_(lib.tensor(rng.normal(size=x.shape)))
            model(batch)
            averaged.update_parameters(model)
        yield {key: x.numpy().copy() for key, x in averaged.state_dict().items()}
        swa.update_bn([(batch, None) for batch in batches], averaged.eval())
        assert not averaged.training and averaged.module[1].momentum == 0.1
        yield {key: x.numpy() for key, x in averaged.state_dict().items()}

    for ours, theirs in zip(states(lg), states(torch), strict=True):
        assert list(ours) == list(theirs)
        for key in theirs:
            np.testing.assert_allclose(ours[key], theirs[key], 1e-5, 1e-6, strict=True)


def test_an_averaged_model_can_be_pickled():
    swa = lg.optim.swa_utils
    pickle.loads(pickle.dumps(swa.AveragedModel(lg.nn.Linear(1, 1), multi_avg_fn=swa.get_ema_multi_avg_fn())))


@pytest.mark.parametrize("settings", [(4, "cos"), (3, "linear"), (0, "cos")])
def test_rates_match_pytorch(torch, settings):
    def history(lib):
        optimizer = lib.optim.SGD([lib.zeros(1, requires_grad=True)], lr=0.3)
        scheduler = lib.optim.swa_utils.SWALR(optimizer, 0.05, *settings)
        return [(scheduler.get_last_lr(), optimizer.step(), scheduler.step())[0] for _ in range(7)]

    np.testing.assert_allclose(history(lg), history(torch), rtol=1e-12)
