"""The distributions that provide well-known import names.

Only these may be looked up for a name that a file imports, unless the user names another. So a row
needs a review: the distribution must be the one that the library's own documentation installs.
"""

# The usual one comes first.
DISTRIBUTIONS: dict[str, tuple[str, ...]] = {
    "PIL": ("pillow",),
    "attr": ("attrs",),
    "cv2": ("opencv-python", "opencv-python-headless", "opencv-contrib-python"),
    "dateutil": ("python-dateutil",),
    "faiss": ("faiss-cpu",),
    "hydra": ("hydra-core",),
    "imblearn": ("imbalanced-learn",),
    "lightning_fabric": ("lightning-fabric", "pytorch-lightning"),
    "mmcv": ("mmcv", "mmcv-full"),
    "mmseg": ("mmsegmentation",),
    "nemo": ("nemo-toolkit",),
    "open_clip": ("open-clip-torch",),
    "skimage": ("scikit-image",),
    "sklearn": ("scikit-learn",),
    "umap": ("umap-learn",),
    "whisper": ("openai-whisper",),
    "xgboost": ("xgboost", "xgboost-cpu"),
    "yaml": ("pyyaml",),
}
# Each of these is imported by its own name, with underscores.
_OWN_NAMES = """
    accelerate addict albumentations attrs bitsandbytes catboost category-encoders cloudpickle
    datasets deepspeed diffusers dill easydict efficientnet-pytorch einops fairseq fastai fastcore
    flair gensim gym gymnasium huggingface-hub joblib keras kornia lightgbm lightning
    ml-collections mmdet mmengine monai networkx nltk numpy omegaconf onnx onnxruntime pandas peft
    pretrainedmodels pyarrow pydantic pytorch-lightning pytorch-pretrained-bert pytorch-transformers
    pytz safetensors sb3-contrib scipy segmentation-models-pytorch sentence-transformers
    sentencepiece skorch spacy speechbrain stable-baselines3 statsmodels tensordict thinc timm
    tokenizers torch torch-geometric torchao torchaudio torchmetrics torchtext torchvision
    transformers trl ultralytics xarray yacs
"""
DISTRIBUTIONS |= {name.replace("-", "_"): (name,) for name in _OWN_NAMES.split()}


def import_names(distribution: str) -> tuple[str, ...]:
    """Those of a well-known distribution, by its canonical name; none for any other."""
    return tuple(top for top, providers in DISTRIBUTIONS.items() if distribution in providers)


def candidates(top: str) -> tuple[str, ...]:
    """The distributions that may provide a top-level module, if the user has declared them."""
    from packaging.utils import canonicalize_name

    return tuple(dict.fromkeys((*DISTRIBUTIONS.get(top, ()), canonicalize_name(top))))
