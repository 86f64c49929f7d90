"""Refit CatBoost models. A `.cbm` file keeps the settings too."""

import json
from typing import Any

from attrisk.targets.adapters.sklearn_trainer import EstimatorTrainer
from attrisk.targets.trainer import NoTrainer

_CHOSEN = (
    "loss_function",
    "learning_rate",
    "leaf_estimation_iterations",
    "max_ctr_complexity",
    "boosting_type",
)
"""CatBoost chooses these by the records and the number of rounds, so a copy might choose others."""

_THRESHOLD = "binclass_probability_threshold"
_EVALUATION = (
    "od_type", "od_wait", "od_pval", "best_model_min_trees", "eval_metric", "custom_metric", "custom_loss",
    "callbacks",
)  # fmt: skip
_SURROUNDINGS = (
    "random_seed", "verbose", "verbose_eval", "silent", "metric_period", "task_type", "devices", "train_dir",
    "save_snapshot", "snapshot_file", "snapshot_interval", "input_borders", "output_borders", "roc_file",
)  # fmt: skip


def recipe(model: Any) -> EstimatorTrainer:
    """Copy a model's settings from its metadata. `get_params` may be empty once it has been loaded."""
    metadata = dict(model.get_metadata())
    given = json.loads(metadata.get("params", "{}")).get("flat_params")
    if given is None:
        raise NoTrainer("it does not keep its settings")
    used = model.get_all_params()
    settings = {name: value for name, value in given.items() if name not in _EVALUATION}
    settings |= {name: used[name] for name in _CHOSEN if name in used}
    settings |= {"iterations": model.tree_count_, "use_best_model": False}
    if _THRESHOLD in metadata:
        settings["metadata"] = {_THRESHOLD: metadata[_THRESHOLD]}
    if "UserDefined" in used["loss_function"]:
        own = model.get_params()
        loss = own.get("loss_function") or own.get("objective")
        if isinstance(loss, str | None):
            raise NoTrainer("it was trained with a custom objective, which it does not keep")
        settings |= {"loss_function": loss, "eval_metric": own.get("eval_metric")}
    for kind in ("cat", "text", "embedding"):
        if places := getattr(model, f"get_{kind}_feature_indices")():
            settings[f"{kind}_features"] = list(places)
    estimator = type(model)()
    estimator._init_params = settings
    return EstimatorTrainer(estimator)


def stopped_early(model: Any) -> bool:
    return bool(model.is_fitted() and model.get_all_params().get("use_best_model"))


def isolate(estimator: Any) -> None:
    for name in _SURROUNDINGS:
        estimator._init_params.pop(name, None)
    estimator.set_params(random_state=0, thread_count=1, logging_level="Silent", allow_writing_files=False)
