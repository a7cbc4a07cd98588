"""From a user's config, data and checkpoint to something that runs. It joins the tasks, training and kernels."""
