default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50), checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2)
)
env_cfg = dict(mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0))
visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
sync_bn = "torch"  # This applies only to several GPUs. Other runs use plain BatchNorm.
val_cfg = dict()
test_cfg = dict()
