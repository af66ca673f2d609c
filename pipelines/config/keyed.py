"""Which settings enter a checkpoint's key, so that a release can add one and keep every stored checkpoint."""

from typing import Any

from mvp.config import Settings

# The settings of the first release, by the class that declares them. They are in every key.
ALWAYS = {
    "TrainingSettings": (
        "steps clip_budget epochs batch_size accumulate learning_rate weight_decay warmup_share clip_norm"
    ),
    "ViewOptions": "crop_area crop_aspect brightness contrast saturation hue colour_probability grey",
    "MVPOptions": "observed predictions stride offset max_offset aggregation targets stop_gradient temperature",
    "CentredOptions": "samples_per_video centring plain_weight",
    "SupervisedOptions": "dropout",
    "NextClipsOptions": "observed predictions temperature raw_scores",
    "TwoViewOptions": "clips window temperature first_blur second_blur second_solarise",
    "LSTCLOptions": "long_stride momentum",
    "ConSTCLOptions": "boxes region_weight region_temperature",
    "TimeEquivariantOptions": "speeds max_gap temperature",
}

# Each later setting, by class, with the value that behaves as before it existed. That value enters no key.
# A line is never changed, so a new default does change the key.
AS_BEFORE: dict[str, dict[str, Any]] = {"LSTCLOptions": {"predictor_start": "random"}}


def keyed(settings: Settings) -> dict[str, Any]:
    """As plain JSON data. A setting that neither table lists is left out at its default."""
    classes = [parent.__name__ for parent in type(settings).__mro__]
    always = {name for parent in classes for name in ALWAYS.get(parent, "").split()}
    as_before = {name: value for parent in classes for name, value in AS_BEFORE.get(parent, {}).items()}
    changed = settings.model_dump(exclude_defaults=True)
    return {
        name: value
        for name, value in settings.model_dump(mode="json").items()
        if name in always or (value != as_before[name] if name in as_before else name in changed)
    }
