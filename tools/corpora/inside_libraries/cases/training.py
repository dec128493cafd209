"""What training leaves behind: PEFT's adapters, and the checkpoints of Trainer and Lightning."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import torch

from cases import faults
from cases.configs import DECODER, GPT2, LM, OPT, build
from cases.kit import IDS, add, fixed, numbers, wave

LORA = {"r": 2, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"]}
IA3 = {"target_modules": ["k_proj", "v_proj", "down_proj"], "feedforward_modules": ["down_proj"]}


def adapted_llama(config_class, settings):
    import peft

    base = build("llama", DECODER, LM)
    return peft.get_peft_model(base, getattr(peft, config_class)(task_type="CAUSAL_LM", **settings))


def adapter(name, config_class, settings, fault=None):
    """An adapter for a base model that the program builds itself."""

    def save(path):
        fixed(adapted_llama(config_class, settings), only="default").save_pretrained(path)

    def use(path):
        import peft

        loaded = peft.PeftModel.from_pretrained(build("llama", DECODER, LM), path).eval()
        return numbers(loaded(input_ids=IDS)[0])

    add(name, "peft", "transformers peft", save, use, fault=fault)


def trainer(name, make_model, needs="transformers", fault=None, **arguments):
    """A run is saved after two steps, and goes on for a third."""

    def train(steps, checkpoint=None):
        import transformers

        options = transformers.TrainingArguments(
            "out",
            max_steps=steps,
            save_steps=2,
            per_device_train_batch_size=2,
            report_to=[],
            disable_tqdm=True,
            **arguments,
        )
        rows = [{"input_ids": IDS[0], "labels": IDS[0]}] * 8
        run = transformers.Trainer(make_model(), options, train_dataset=rows)
        batches = []
        run.model.register_forward_hook(lambda module, batch, output: batches.append(batch))
        run.train(checkpoint)
        if checkpoint and len(batches) != 1:  # old releases do so without a word
            raise RuntimeError("the run started again instead of going on")
        optimizer_steps = max(float(state["step"]) for state in run.optimizer.state.values())
        return [run.state.global_step, optimizer_steps]

    def save(path):
        train(2)
        shutil.copytree("out/checkpoint-2", path)

    add(
        name,
        "trainer",
        needs,
        save,
        lambda path: train(3, path),
        "--loader transformers.Trainer",
        fault,
    )


def lightning(name, make_settings, is_resumed=False):
    """A checkpoint with hyperparameters, which is resumed or read with `load_from_checkpoint`."""

    def fit(steps, checkpoint=None):
        import pytorch_lightning as pl
        from nets import Regressor

        settings = make_settings()
        module = fixed(Regressor(settings, not isinstance(settings, dict))).train()
        run = pl.Trainer(
            max_steps=steps, logger=False, enable_progress_bar=False, enable_model_summary=False
        )
        run.fit(module, torch.utils.data.DataLoader(wave(8, 4), 2), ckpt_path=checkpoint)
        return run

    def save(path):
        fit(2).save_checkpoint(path)

    def use(path):
        from nets import Regressor

        if is_resumed:
            return [fit(3, path).global_step]
        return numbers(Regressor.load_from_checkpoint(path)(wave(2, 4)))

    add(name, "lightning", "pytorch_lightning omegaconf", save, use, "--loader lightning")


def interpolated_settings():
    from omegaconf import OmegaConf

    return OmegaConf.create({"base": 0.1, "rate": "${base}", "sizes": [1, 2]})


adapter("lora", "LoraConfig", LORA)
adapter("lora_dora", "LoraConfig", dict(LORA, use_dora=True))
adapter("lora_bias", "LoraConfig", dict(LORA, lora_bias=True))
adapter(
    "lora_rank_stabilized", "LoraConfig", dict(LORA, use_rslora=True, rank_pattern={"v_proj": 4})
)
adapter("ia3", "IA3Config", IA3)
adapter("prompt_tuning", "PromptTuningConfig", {"num_virtual_tokens": 4})
adapter("fault_empty_adapter", "LoraConfig", LORA, faults.change_weights(lambda weights: {}))
adapter("fault_compiled_adapter", "LoraConfig", LORA, faults.prefix_keys("_orig_mod."))

trainer("trainer_gpt2", lambda: build("gpt2", GPT2, LM))
trainer(
    "trainer_lora",
    lambda: adapted_llama("LoraConfig", LORA),
    needs="transformers peft",
    lr_scheduler_type="cosine",
)
trainer("fault_half_saved_run", lambda: build("opt", OPT, LM), fault=faults.stop_while_saving())

lightning("plain.ckpt", lambda: {"rate": 0.1})
lightning("namespace.ckpt", lambda: argparse.Namespace(rate=0.1))
lightning("omegaconf.ckpt", interpolated_settings)
lightning("paths.ckpt", lambda: {"rate": 0.1, "data": Path("data/train")})
lightning("resumed.ckpt", lambda: {"rate": 0.1}, is_resumed=True)
lightning(
    "numpy_resumed.ckpt",
    lambda: {"rate": np.float64(0.1), "weights": np.arange(3.0)},
    is_resumed=True,
)
