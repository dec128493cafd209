import collections
import subprocess

import pytest
import torch
from torch import nn

import ckptdoctor
from ckptdoctor.runtime.key_matching import match, rules

pytestmark = pytest.mark.usefixtures("guarded")


def net(**layers):
    return nn.Sequential(collections.OrderedDict(layers))


def failure(model, state):
    with pytest.raises(RuntimeError, match=r"^Error\(s\) in loading state_dict") as caught:
        model.load_state_dict(state)
    return str(caught.value).partition("ckptdoctor: ")[2]


@pytest.mark.parametrize("nested", [False, True])
def test_the_printed_command_makes_the_file_fit(nested):
    old = net(body=nn.Linear(2, 3), fc=nn.Linear(3, 1))
    old.register_buffer("position_ids", torch.arange(7))
    state = net(module=old).state_dict()
    torch.save({"epoch": 3, "model": state} if nested else state, "it's.pt")

    def weights(path):
        return torch.load(path)["model"] if nested else torch.load(path)

    model = net(body=nn.Linear(2, 3), head=nn.Linear(3, 1))
    command = failure(model, weights("it's.pt")).partition("help: ")[2]
    subprocess.run(command, shell=True, check=True, capture_output=True)
    model.load_state_dict(weights("it's.fixed.pt"))
    assert torch.equal(model(torch.ones(2)), old(torch.ones(2)))


def test_keys_that_came_from_no_file_name_no_file():
    torch.save(nn.Linear(1, 1).state_dict(), "other.pt")
    torch.load("other.pt")
    text = failure(nn.Linear(1, 1), net(module=nn.Linear(1, 1)).state_dict())
    assert "convert FILE --strip-prefix module." in text and "other.pt" not in text


@pytest.mark.parametrize(
    ("model", "state", "advice"),
    [
        (net(module=nn.Linear(1, 1)), nn.Linear(1, 1).state_dict(), "`model.module`"),
        (nn.Linear(1, 1), {"net": nn.Linear(1, 1).state_dict()}, "`checkpoint['net']`"),
        (nn.Linear(1, 1), nn.Linear(2, 1).state_dict(), "weight is [1, 2] and the model's [1, 1]"),
        (nn.Linear(1, 1), nn.Linear(1, 1, bias=False).state_dict(), "can supply: bias"),
    ],
)
def test_what_no_conversion_cures_gets_advice_and_no_command(model, state, advice):
    text = failure(model, state)
    assert advice in text and " convert " not in text


def test_a_lenient_load_warns_only_if_it_loaded_nothing(recwarn):
    model = nn.Linear(1, 1)
    assert model.load_state_dict({"bias": torch.ones(1), "x": 1}, False).unexpected_keys == ["x"]
    assert not recwarn.list
    with pytest.warns(ckptdoctor.CheckpointWarning, match=r"(?s)loaded nothing.*--strip-prefix"):
        model.load_state_dict(net(module=model).state_dict(), strict=False)


def matched(old, new):
    return match(dict.fromkeys(old, (2, 2)), dict.fromkeys(new, (2, 2)), new, old)


def test_keys_of_one_shape_are_paired_by_their_names():
    old = [f"blocks.{n}.attn.{part}.weight" for n in range(3) for part in "qk"]
    new = [key.replace("attn", "attention") for key in old]
    assert matched(old, new[::-1]).renames == dict(zip(old, new, strict=True))


def test_a_rename_that_could_swap_two_weights_is_not_proposed():
    found = matched(["a.weight", "b.weight"], ["query.weight", "key.weight"])
    assert (found.renames, found.stale, found.unclear) == ({}, [], ["a.weight", "b.weight"])


def test_renames_are_summed_up_unless_that_would_touch_another_key():
    found = matched(["a.fc.weight", "b.fc.weight"], ["a.head.weight", "b.head.weight"])
    assert rules({*found.renames}, found) == [("fc", "head")]
    assert rules({*found.renames, "c.fc.bias"}, found) == list(found.renames.items())
