"""For `--verify`: the algorithm's `load`, or else the reading of the zip that it starts with."""

from __future__ import annotations

from typing import Any

# An entry of `data` that shows the algorithm. The first that the zip has counts.
ALGORITHMS = {
    "clip_range": "PPO",
    "exploration_fraction": "DQN",
    "target_entropy": "SAC",
    "policy_delay": "TD3",
    "ent_coef": "A2C",
}


def load(path: str, **options: Any) -> None:
    import stable_baselines3
    from stable_baselines3.common.save_util import load_from_zip_file

    data, _, _ = load_from_zip_file(path, device="cpu")
    names = [name for key, name in ALGORITHMS.items() if key in data]
    is_own = data["policy_class"].__module__.startswith("stable_baselines3.")
    # A replay buffer for hindsight can't be built without the user's environment.
    needs_environment = "Her" in getattr(data.get("replay_buffer_class"), "__name__", "")
    if names and is_own and not needs_environment:
        getattr(stable_baselines3, names[0]).load(path, device="cpu")
