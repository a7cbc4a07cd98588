_base_ = ["lite_shufflenet_g2_custom.py", "../_base_/camvid_classes.py"]
