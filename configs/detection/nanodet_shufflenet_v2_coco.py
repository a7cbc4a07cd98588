# NanoDet-Plus-m at 416x416. `nanodet_plus_m_416` is this network, as its authors trained it.
_base_ = "anchorfree_shufflenet_g2_coco.py"

model = dict(
    backbone=dict(arch="v2", act_cfg=dict(type="LeakyReLU", negative_slope=0.1)),
    neck=dict(type="GhostPAN", channels=96),
    bbox_head=dict(type="DistributionHead"),
    test_cfg=dict(score_thr=0.05),
)
image_size = 416
optim_wrapper = dict(optimizer=dict(lr=0.001))
