"""A run's data, without the run."""

from shufflenet_backbone.runs.planning import fit_to_data
from shufflenet_backbone.runs.splits import read_splits
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.tasks.registry import task_of


def splits_for(config_name, root, overrides):
    """The training and validation data, as `train` reads them."""
    config = read_config(config_name, overrides)
    task = task_of(config)
    recipe = task.with_data(config, str(root))
    settings = task.settings.read(recipe)
    splits = read_splits(task, recipe, settings)
    splits.raise_errors()
    settings = fit_to_data(task, recipe, settings, splits, {})
    splits = splits.with_pipelines(task.apply(recipe, settings))
    return splits.train, splits.val
