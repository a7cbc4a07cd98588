"""A run's data, without the run."""

from shufflenet_backbone.configs.reading import follow_settings
from shufflenet_backbone.runs.data import point_at_data
from shufflenet_backbone.runs.fitting import fit_to_data
from shufflenet_backbone.runs.splits import read_splits
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.tasks.registry import task_of


def splits_for(config_name, root, options):
    """The training and validation data, as `train` reads them."""
    config = read_config(config_name, options)
    point_at_data(config, kind := task_of(config), str(root))
    follow_settings(config, kind)
    splits = read_splits(config, kind, config.get("classes"))
    splits.raise_errors()
    fit_to_data(config, kind, splits)
    return splits.train, splits.val
