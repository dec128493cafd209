"""Whether learned prompts have the shapes that their settings ask for."""

from collections.abc import Iterator

from ckptdoctor.libraries.peft.fit import ADAPTER_WEIGHTS, NOT_COMPARED, RESTORE, Shapes
from ckptdoctor.libraries.peft.settings import Settings
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.checks.evidence import checked
from ckptdoctor.rules.checks.weight_fit import Fit, report_fit
from ckptdoctor.runtime import wording

PROMPT = "prompt_embeddings"
KINDS = ("PROMPT_TUNING", "P_TUNING", "PREFIX_TUNING", "MULTITASK_PROMPT_TUNING")


def judge(settings: Settings, shapes: Shapes) -> Iterator[Finding]:
    """Source: `_setup_prompt_encoder` in peft_model.py, and the encoders in tuners/."""
    rows, width = settings.get("num_virtual_tokens") or 0, settings.get("token_dim") or 0
    needed = [PROMPT]
    if settings["peft_type"] == "PREFIX_TUNING":
        width *= 2 * (settings.get("num_layers") or 0)
    else:
        usual = 2 if settings.get("task_type") == "SEQ_2_SEQ_LM" else 1
        rows *= settings.get("num_transformer_submodules") or usual
    if settings["peft_type"] == "MULTITASK_PROMPT_TUNING":
        needed += ["prefix_task_cols", "prefix_task_rows"]
    if missing := [key for key in needed if key not in shapes]:
        effect = Verdict.FAILS if PROMPT in missing else Verdict.UNUSABLE
        yield ADAPTER_WEIGHTS.finding(
            f"the file lacks {wording.some(missing)}", effect=effect, evidence=Evidence.FILE
        )
        return
    stored = shapes[PROMPT]
    expected = (rows, width or (stored[-1] if stored else 0))  # without one, the base model's width
    if stored != expected:
        yield from report_fit(Fit(wrong_shapes={PROMPT: (stored, expected)}), "the adapter")
    else:
        yield checked(f"the prompt has the shape of its settings; {NOT_COMPARED}", Evidence.FILE)


def judge_adaption(settings: Settings, shapes: Shapes) -> Iterator[Finding]:
    """Source: tuners/adaption_prompt/layer.py."""
    prompts = {key: shape for key, shape in shapes.items() if key.endswith(".adaption_prompt")}
    has_gates = all(key.removesuffix("prompt") + "gate" in shapes for key in prompts)
    wrong_shapes = {}
    for key, shape in prompts.items():
        if shape != (expected := (1, settings.get("adapter_len", 0), *shape[-1:])):
            wrong_shapes[key] = shape, expected
    if wrong_shapes:
        yield from report_fit(Fit(wrong_shapes=wrong_shapes), "the adapter")
    elif len(prompts) != settings.get("adapter_layers") or not has_gates:
        message = "the file doesn't hold one prompt and one gate for each of adapter_layers"
        yield ADAPTER_WEIGHTS.finding(message, advice=(RESTORE,), evidence=Evidence.FILE)
    else:
        yield checked(f"the prompts suit their settings; {NOT_COMPARED}", Evidence.FILE)
