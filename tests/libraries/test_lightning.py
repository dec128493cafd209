import argparse
import copy
import json
import pathlib
import shlex
import sys
import types

import numpy
import pytest
import torch
from kit import NEW, codes, convert, inspect

VERSION = "pytorch-lightning_version"
ARGUMENTS = "hyper_parameters"


def target(release, package="pytorch-lightning"):
    return f"{NEW},{package}=={release}"


def save(without=(), path="a.ckpt", **entries):
    whole = {
        VERSION: "2.3.3",
        "epoch": 1,
        "global_step": 2,
        "state_dict": {"weight": torch.ones(2)},
        "optimizer_states": [],
        "lr_schedulers": [],
        **entries,
    }
    torch.save({key: value for key, value in whole.items() if key not in without}, path)


def save_namespace(**entries):
    save(hyper_parameters={"settings": argparse.Namespace(rate=0.1)}, **entries)


def judged(release="2.6.0", package="pytorch-lightning", **options):
    return inspect("a.ckpt", target(release, package), loader="lightning", **options)


def cured(release="2.6.0", **options):
    return convert("a.ckpt", "b.ckpt", target(release), loader="lightning", **options)


def stand_in(monkeypatch, path, base=object):
    """A class that is pickled under a library's name."""
    module, _, name = path.rpartition(".")
    steps = module.split(".")
    for count in range(1, len(steps) + 1):
        each = ".".join(steps[:count])
        monkeypatch.setitem(sys.modules, each, types.ModuleType(each))
    cls = type(name, (base,), {"__module__": module})
    setattr(sys.modules[module], name, cls)
    return cls


@pytest.mark.parametrize("package", ["lightning", "pytorch-lightning"])
def test_each_release_passes_its_own_weights_only(package):
    save_namespace()
    releases = ("2.3.3", "2.4.0", "2.5.6", "2.6.0", "3.0.0")
    verdicts = [judged(release, package, weights_only=None).verdict for release in releases]
    assert verdicts == ["fails", "loads", "loads", "fails", "fails"]
    trusting = [judged(release, package, weights_only=False).verdict for release in releases]
    assert trusting == ["fails", "loads", "loads", "loads", "unknown"]
    assert judged(package=package).loader == "lightning"
    assert judged(package=package, safe_globals=["argparse.Namespace"]).verdict == "loads"


def test_the_way_to_trust_a_file_is_one_that_the_release_has():
    save_namespace()
    assert "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD" in judged("2.3.3").findings[0].advice[-1]
    assert "weights_only=False" in judged("2.6.0").findings[0].advice[-1]


def test_a_target_without_a_release_is_unknown_and_an_interpreter_without_it_fails():
    save()
    assert inspect("a.ckpt", loader="lightning").verdict == "unknown"
    here = inspect("a.ckpt", None, python=sys.executable, loader="lightning")
    assert codes(here) == ["loader-missing"]


def test_two_packages_that_disagree_leave_it_open():
    save_namespace()
    both = f"{target('2.5.2', 'lightning')},pytorch-lightning==2.6.0"
    assert inspect("a.ckpt", both, loader="lightning").verdict == "unknown"
    assert inspect("a.ckpt", both, loader="pytorch_lightning").verdict == "fails"
    save()
    assert inspect("a.ckpt", both, loader="lightning").verdict == "loads"


def test_tensors_of_a_missing_gpu(monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
    save()
    verdicts = [judged(release).verdict for release in ("2.0.1", "2.0.2", "2.1.0")]
    assert verdicts == ["loads", "fails", "loads"]
    one_gpu = target("2.1.0").replace("device=cpu", "device=cuda,gpus=1")
    assert codes(inspect("a.ckpt", one_gpu, loader="lightning")) == ["device-missing"]


@pytest.mark.parametrize(
    ("entries", "without", "in_1_8", "in_2_6"),
    [
        ({}, (), "loads", "loads"),
        ({}, ("state_dict",), "fails", "fails"),
        ({}, (VERSION,), "unknown", "fails"),
        ({VERSION: "new"}, (), "loads", "fails"),
        ({VERSION: 2}, (), "loads", "fails"),
        ({VERSION: "1.5.10"}, (), "loads", "loads"),
        ({VERSION: "1.5.10"}, ("global_step",), "loads", "fails"),
        ({VERSION: "1.6.4"}, (), "loads", "fails"),
        ({VERSION: "1.6.5"}, ("global_step", "epoch"), "loads", "loads"),
        ({ARGUMENTS: [1]}, (), "fails", "fails"),
    ],
)
def test_the_entries_that_a_release_reads(entries, without, in_1_8, in_2_6):
    save(without, **entries)
    assert (judged("1.8.6").verdict, judged("2.6.0").verdict) == (in_1_8, in_2_6)


def test_weights_alone_load_and_can_t_resume():
    save(without=("optimizer_states", "lr_schedulers"))
    assert (judged().verdict, codes(judged(), "note")) == ("loads", ["lightning-no-resuming"])
    save()
    assert not judged().findings


def test_the_function_that_builds_the_model(index):
    index.add("lightning", "2.6.6", {"lightning/pytorch/cli.py": "def instantiate_module(): ..."})
    save(hyper_parameters={"_instantiator": "lightning.pytorch.cli.instantiate_module"})
    assert codes(judged("2.6.6")) == ["lightning-instantiator"]
    assert judged("2.6.6", "lightning").verdict == "loads"
    save(hyper_parameters={"_instantiator": "mine.build"})
    assert [judged(release).verdict for release in ("2.2.5", "2.6.5")] == ["loads", "unknown"]


def test_names_that_exist_only_during_the_load(monkeypatch, tmp_path):
    mode = stand_in(monkeypatch, "pytorch_lightning.utilities.enums._FaultTolerantMode")
    save(mode=mode)
    for package in ("pytorch_lightning", "lightning/pytorch"):
        (tmp_path / package / "utilities").mkdir(parents=True)
        (tmp_path / package / "utilities/enums.py").touch()
        (tmp_path / package.partition("/")[0] / "__init__.py").touch()
    old_torch = NEW.replace("2.13.0", "2.5.1")

    def verdict(pin):
        return inspect("a.ckpt", f"{old_torch},{pin}", loader="lightning").verdict

    assert [verdict(f"pytorch-lightning=={r}") for r in ("2.0.5", "2.0.6")] == ["fails", "loads"]
    assert [verdict(f"lightning=={r}") for r in ("2.0.6", "2.0.7")] == ["fails", "loads"]


def test_settings_are_still_read_by_attribute_and_by_key():
    inner = types.SimpleNamespace(rate=numpy.float32(0.5), sizes=[1, 2])
    save(hyper_parameters={"settings": argparse.Namespace(inner=inner), "again": inner})
    outcome = cured()
    assert f"{ARGUMENTS}.settings" in [change.key_path for change in outcome.changes]
    loaded = torch.load("b.ckpt", weights_only=True)
    settings = copy.deepcopy(loaded[ARGUMENTS]["settings"])
    assert settings.inner.rate == settings["inner"]["rate"] == 0.5
    assert settings.inner.sizes is settings["inner"]["sizes"]
    assert vars(settings.inner) == {"rate": 0.5, "sizes": [1, 2]}
    assert loaded[ARGUMENTS]["again"] is loaded[ARGUMENTS]["settings"].inner
    assert torch.equal(loaded["state_dict"]["weight"], torch.ones(2))
    assert cured("2.5.2", force=True).status == "copied"


def test_settings_that_hold_themselves():
    settings = argparse.Namespace()
    settings.own = settings
    save(hyper_parameters={"settings": settings})
    assert cured().status == "converted"
    loaded = torch.load("b.ckpt", weights_only=True)[ARGUMENTS]["settings"]
    assert loaded.own is loaded


@pytest.mark.parametrize(
    "value", [pathlib.Path("a"), torch.nn.ReLU, numpy.ones(2), argparse.Namespace(items=1)]
)
def test_a_value_without_an_equivalent_is_refused_with_the_flag_that_helps(value):
    save(hyper_parameters={"settings": argparse.Namespace(rate=1), "other": value})
    assert f"add --drop {ARGUMENTS}.other" in cured().reason
    assert cured(drop=[f"{ARGUMENTS}.other"]).status == "converted"
    assert torch.load("b.ckpt", weights_only=True)[ARGUMENTS]["settings"].rate == 1


@pytest.mark.parametrize("flags", [(), ("--loader", "lightning")])
def test_the_printed_command_is_accepted(cli, flags):
    save_namespace(folder=pathlib.Path("a"))
    done = cli("inspect", "a.ckpt", "--json", "--target", target("2.6.0"), *flags)
    words = shlex.split(json.loads(done.stdout)["files"][0]["findings"][0]["help"][0])
    assert cli(*words[words.index("convert") :]).returncode == 0
    assert torch.load("a.converted.ckpt")[ARGUMENTS]["settings"].rate == 0.1


def test_torch_load_stays_the_default_with_one_more_line(doctor, cli):
    save_namespace()
    code, report = doctor("inspect a.ckpt", target("2.5.2"))
    (file,) = report["files"]
    assert (code, file["loader"], file["verdict"]) == (1, "torch.load", "fails")
    assert file["by_library"] == {"loader": "lightning", "verdict": "loads"}
    assert "by_library" not in doctor("inspect a.ckpt --loader torch.load")[1]["files"][0]
    save(without=("state_dict",))
    done = cli("inspect", "a.ckpt", "--target", target("2.5.2"))
    assert done.returncode == 0 and "fails with --loader lightning: the file has no" in done.stdout
    save(without=(VERSION,))
    assert inspect("a.ckpt").by_library is None


def test_a_cache_is_judged_by_lightning_where_the_target_has_it(doctor, tmp_path):
    (tmp_path / "runs").mkdir()
    save_namespace(path="runs/a.ckpt")
    assert doctor("cache runs", target("2.5.2"))[0] == 0
    assert doctor("cache runs", NEW)[0] == 1
    code, report = doctor("cache runs", target("2.6.0"))
    assert code == 1 and "--loader lightning --in-place" in json.dumps(report)


MODULE = """
    import json, pytorch_lightning as pl, torch
    from omegaconf import OmegaConf

    class Net(pl.LightningModule):
        def __init__(self, config):
            super().__init__()
            self.save_hyperparameters(config)
            self.seen = [config.optimizer.rate, config["heads"][0].size, self.hparams.base]
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def fit(net, steps, **options):
        trainer = pl.Trainer(max_steps=steps, logger=False, enable_checkpointing=False)
        trainer.fit(net, torch.utils.data.DataLoader(torch.ones(4, 1)), **options)
        return trainer
"""


def test_a_hydra_config_really_loads_and_resumes_after_conversion(old_stack, new_stack):
    saving = """
    config = {"base": 0.5, "optimizer": {"rate": "${base}"}, "heads": [{"size": 3}]}
    fit(Net(OmegaConf.create(config)), 1).save_checkpoint("a.ckpt")
    fit(Net(OmegaConf.create(dict(config, home="${oc.env:HOME}"))), 1).save_checkpoint("env.ckpt")
    """
    old_stack.run(MODULE + saving)
    assert new_stack.inspect("a.ckpt", loader="lightning").verdict == "fails"
    outcome = new_stack.convert("a.ckpt", "b.ckpt", loader="lightning", verify=True)
    assert outcome.status == "converted", outcome.reason
    loading = """
    net = Net.load_from_checkpoint("b.ckpt")
    print("\\n" + json.dumps([net.seen, fit(net, 2, ckpt_path="b.ckpt").global_step]))
    """
    assert new_stack.run(MODULE + loading) == [[0.5, 3, 0.5], 2]
    refused = new_stack.inspect("env.ckpt", loader="lightning").findings[0]
    assert not refused.fixes and "${oc.env:HOME}" in refused.notes[0]
