import base64
import gzip
import io
import json
import pathlib
import pickle
import zipfile

import numpy
import pytest
import torch
from kit import NEW, codes, convert, inspect, judge_bytes

import ckptdoctor

OLD_NUMPY = "torch==2.6.0,python==3.11,numpy==1.26.4,os=linux,device=cpu"
POLICY = "stable_baselines3.common.policies.Policy"
SCHEDULE = (
    b"\x80\x02cstable_baselines3.common.utils\nConstantSchedule\n)\x81}"
    b"X\x03\x00\x00\x00valG?\xb9\x99\x99\x99\x99\x99\x9asb."
)


def target(release, base=NEW):
    return f"{base},stable-baselines3=={release}"


def entry(content):
    return {":type:": "any", ":serialized:": base64.b64encode(content).decode()}


def reference(path):
    module, _, name = path.rpartition(".")
    return entry(f"\x80\x02c{module}\n{name}\n.".encode("latin1"))


def torch_file(value):
    torch.save(value, stream := io.BytesIO())
    return stream.getvalue()


def save(path="a.zip", members=None, **entries):
    """A member or an entry that is None is left out."""
    space = entry(pickle.dumps(2))
    data = {"policy_class": reference(POLICY), "observation_space": space, "action_space": space}
    data = {key: value for key, value in (data | entries).items() if value is not None}
    usual = {
        "data": json.dumps(data),
        "policy.pth": torch_file({"weight": torch.ones(2)}),
        "policy.optimizer.pth": torch_file({"lr": 0.1}),
        "_stable_baselines3_version": "2.7.0",
        "notes.txt": "the user's own",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (usual | (members or {})).items():
            if content is not None:
                archive.writestr(name, content)


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def value_of(path, key):
    return pickle.loads(base64.b64decode(json.loads(contents(path)["data"])[key][":serialized:"]))


@pytest.fixture
def small_library():
    """Where the loading program would find it. It has the policy, and no schedules."""
    pathlib.Path("stable_baselines3/common").mkdir(parents=True)
    pathlib.Path("stable_baselines3/__init__.py").touch()
    pathlib.Path("stable_baselines3/common/utils.py").touch()
    pathlib.Path("stable_baselines3/common/policies.py").write_text("class Policy: pass")


def test_the_zip_is_its_library_s_under_any_name_and_is_found_in_a_folder():
    for name in ("a.zip", "a.pt"):
        save(name)
        report = inspect(name, target("2.7.0"))
        assert (report.loader, report.verdict) == ("stable-baselines3", "unknown")
    assert len(ckptdoctor.inspect(".", target=NEW).files) == 2
    assert codes(inspect("a.zip", loader="torch.load")) == ["wrong-loader"]
    torch.save({}, "plain.pt")
    assert codes(inspect("plain.pt", loader="stable-baselines3")) == ["wrong-loader"]


@pytest.mark.parametrize("lost", ["data", "policy.pth", "policy.optimizer.pth", "action_space"])
def test_a_missing_part(lost):
    save(members={lost: None}, **{lost: None})
    assert codes(inspect("a.zip", target("2.7.0"))) == ["sb3-incomplete"]


@pytest.mark.parametrize(
    "members",
    [
        {"data": "{"},
        {"data": "[]"},
        {"data": b"\xff"},
        {"data": '{"a": {":serialized:": 1}}'},
        {"data": '{"a": {":serialized:": "A"}}'},
        {"policy.pth": ""},
        {"policy.pth": torch_file({"a": torch.ones(99)})[:700]},
    ],
)
def test_damage_fails_and_is_not_converted(members):
    save(members=members)
    report = inspect("a.zip", target("2.7.0"))
    assert report.verdict == "fails" and not report.is_unreadable
    assert convert("a.zip", "b.zip", target("2.7.0")).status == "refused"


def test_every_cut_fails():
    save()
    data = pathlib.Path("a.zip").read_bytes()
    for size in range(4, len(data), 97):
        assert any(finding.effect != "loads" for finding in judge_bytes(data[:size], "a.zip"))


def test_which_entries_may_fail(small_library):
    gone, of_no_module = reference(POLICY + "2"), reference("stable_baselines3.gone.Class")

    def found(release="2.3.2", **entries):
        save(**entries)
        findings = inspect("a.zip", target(release)).findings
        return [finding.code for finding in findings if finding.code != "not-checked"]

    assert found(lr_schedule=gone) == []
    assert found(clip_range=gone) == ["sb3-entry-skipped"]
    assert found("1.6.2", clip_range=gone) == ["name-missing"]
    assert found(policy_kwargs=gone) == ["name-missing"]
    assert found(lr_schedule=of_no_module) == ["name-missing"]


def test_a_conversion_changes_only_the_parts_that_need_it(small_library):
    array = entry(pickle.dumps(numpy.arange(3.0), 5))
    save(observation_space=array, _last_obs=array, clip_range=entry(SCHEDULE), gamma=0.9)
    old = target("2.3.2", OLD_NUMPY)
    assert codes(inspect("a.zip", old)) == ["name-missing"]
    assert convert("a.zip", "b.zip", old).status == "converted"
    before, after = contents("a.zip"), contents("b.zip")
    assert list(before) == list(after)
    assert [name for name in before if before[name] != after[name]] == ["data"]
    assert json.loads(after["data"])["gamma"] == 0.9 and value_of("b.zip", "clip_range") == 0.1
    with pytest.warns(DeprecationWarning):
        assert value_of("b.zip", "_last_obs").tolist() == [0, 1, 2]
    assert convert("b.zip", "c.zip", old).status == "copied"


def test_a_compressed_agent_is_unwrapped_and_converted():
    save(observation_space=entry(pickle.dumps(numpy.arange(3.0), 5)))
    pathlib.Path("a.zip.gz").write_bytes(gzip.compress(pathlib.Path("a.zip").read_bytes()))
    assert convert("a.zip.gz", "b.zip", target("2.3.2", OLD_NUMPY)).status == "converted"
    assert list(contents("b.zip")) == list(contents("a.zip"))


def test_a_changed_byte_is_not_given_a_new_checksum():
    save(observation_space=entry(pickle.dumps(numpy.arange(3.0), 5)), gamma=0.91)
    path = pathlib.Path("a.zip")
    path.write_bytes(path.read_bytes().replace(b"0.91", b"0.92"))
    assert "checksum of data" in convert("a.zip", "b.zip", target("2.3.2", OLD_NUMPY)).reason


def test_a_numpy_learning_rate_in_the_releases_that_pass_weights_only():
    save(members={"policy.optimizer.pth": torch_file({"lr": numpy.float64(0.1)})})
    releases = ("2.2.1", "2.3.1", "2.3.2", "2.7.1", "2.8.0")
    failing = [each for each in releases if codes(inspect("a.zip", target(each)))]
    assert failing == ["2.2.1", "2.3.1", "2.8.0"]
    assert convert("a.zip", "b.zip", target("2.8.0")).status == "converted"
    member = io.BytesIO(contents("b.zip")["policy.optimizer.pth"])
    assert torch.load(member, weights_only=True) == {"lr": 0.1}


def test_flags_reach_the_parts_or_are_refused():
    save(policy_kwargs=reference("json.JSONDecoder"))
    flags = {"cast": {"float32": "float16"}, "rename": {"json.JSONDecoder": "json.JSONEncoder"}}
    assert convert("a.zip", "b.zip", target("2.8.0"), **flags).status == "converted"
    assert torch.load(io.BytesIO(contents("b.zip")["policy.pth"]))["weight"].dtype == torch.float16
    assert value_of("b.zip", "policy_kwargs") is json.JSONEncoder
    assert "only --cast" in convert("a.zip", "c.zip", target("2.8.0"), drop=["weight"]).reason


def test_what_other_releases_build_differently():
    save(policy_class=reference("stable_baselines3.dqn.policies.DQNPolicy"))
    assert codes(inspect("a.zip", target("2.3.2"))) == ["sb3-release"]
    assert codes(inspect("a.zip", target("2.4.0"))) == []
    save(observation_space=reference("gymnasium.spaces.Box"))
    assert codes(inspect("a.zip", target("1.8.0"))) == ["sb3-release"]
    assert codes(inspect("a.zip", target("2.0.0"))) == []


def test_a_new_agent_really_loads_and_trains_in_an_old_stack(old_stack, new_stack):
    program = """
        import gymnasium, json, numpy
        from stable_baselines3 import PPO
        agent = %s
        weights = agent.policy.parameters_to_vector()[:9].tolist()
        print(json.dumps([weights, agent.clip_range(1), agent.observation_space.high[0].item()]))
        %s
    """
    making = 'PPO("MlpPolicy", "Pendulum-v1", n_steps=8, batch_size=8, clip_range=0.1).learn(8)'
    saved = new_stack.run(program % (making, 'agent.save("a.zip")'))
    assert new_stack.inspect("a.zip").verdict == "loads"
    assert old_stack.inspect("a.zip").verdict == "fails"
    outcome = old_stack.convert("a.zip", "b.zip", verify=True)
    assert (outcome.status, outcome.report.verdict) == ("converted", "loads"), outcome.reason
    loading = 'PPO.load("b.zip", gymnasium.make("Pendulum-v1"))'
    assert old_stack.run(program % (loading, "agent.learn(8)")) == saved
