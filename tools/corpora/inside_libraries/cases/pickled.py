"""Pickled objects: whole models, ultralytics' detectors, an agent and scikit-learn's estimators."""

from pkgutil import resolve_name

import torch

from cases.configs import ENCODER, build
from cases.kit import IDS, add, fixed, numbers, wave

PICTURE = wave(1, 3, 32, 32)
ROWS = wave(40, 4).numpy()


def whole(name, needs, make_model, batch):
    """A whole model, which is loaded on trust and called."""

    def save(path):
        torch.save(fixed(make_model()), path)

    def use(path):
        options = {} if torch.__version__ < "1.13" else {"weights_only": False}
        return numbers(torch.load(path, **options)(batch))

    add(name, "whole models", needs, save, use, "--trusted")


def image_classifier(name, maker, **settings):
    library = maker.partition(".")[0]
    whole(name, library, lambda: resolve_name(maker)(num_classes=4, **settings), PICTURE)


def build_mlp():
    from torch_geometric.nn import MLP

    return MLP([4, 8, 2])


def detector(name, layout):
    """A checkpoint that is laid out as ultralytics' trainer writes them."""

    def save(path):
        import ultralytics

        model = fixed(ultralytics.YOLO(layout).model).half()
        torch.save({"model": model, "train_args": {}, "version": ultralytics.__version__}, path)

    def use(path):
        import ultralytics

        return numbers(ultralytics.YOLO(path).model(PICTURE))

    add(name, "ultralytics", "ultralytics", save, use, "--loader ultralytics")


def save_agent(path):
    from stable_baselines3 import PPO

    PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]}).save(path)


def use_agent(path):
    from stable_baselines3 import PPO

    return numbers(PPO.load(path).policy.predict_values(wave(1, 4)))


def estimator(name, maker, **settings):
    def save(path):
        import joblib

        made = resolve_name(maker)(**settings)
        joblib.dump(made.fit(ROWS, ROWS[:, 0] + ROWS[:, 3] > 0), path)

    def use(path):
        import joblib

        return joblib.load(path).predict_proba(ROWS[:8]).flatten().tolist()

    add(name, "scikit-learn", "sklearn", save, use)


def build_pipeline():
    from sklearn import impute, linear_model, pipeline

    return pipeline.make_pipeline(impute.SimpleImputer(), linear_model.LogisticRegression())


image_classifier(
    "timm_vit.pt", "timm.models.vision_transformer.VisionTransformer",
    img_size=32, patch_size=8, embed_dim=16, depth=1, num_heads=2,
)  # fmt: skip
image_classifier(
    "timm_convnext.pt", "timm.models.convnext.ConvNeXt", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)
)
image_classifier("timm_mobilenet.pt", "timm.create_model", model_name="mobilenetv2_035")
image_classifier("timm_regnet.pt", "timm.create_model", model_name="regnety_002")
image_classifier("torchvision_shufflenet.pt", "torchvision.models.shufflenet_v2_x0_5")
whole("transformers_bert.pt", "transformers", lambda: build("bert", ENCODER), IDS)
whole("geometric_conv.pt", "torch_geometric", build_mlp, wave(3, 4))

detector("yolov8.pt", "yolov8n.yaml")
detector("yolo11.pt", "yolo11n.yaml")
add("agent.zip", "stable-baselines3", "stable_baselines3", save_agent, use_agent)

estimator("logistic.joblib", "sklearn.linear_model.LogisticRegression")
estimator("forest.joblib", "sklearn.ensemble.RandomForestClassifier", n_estimators=2)
estimator("boosting.joblib", "sklearn.ensemble.GradientBoostingClassifier", n_estimators=2)
estimator("imputer.joblib", "cases.pickled.build_pipeline")
