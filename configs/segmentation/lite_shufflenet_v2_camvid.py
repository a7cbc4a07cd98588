_base_ = ["lite_shufflenet_v2_custom.py", "../_base_/camvid_classes.py"]
