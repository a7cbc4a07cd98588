# CamVid as SegNet's authors prepared it. It comes with no classes.txt, so the mask values are named here.
classes = [
    "sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car", "pedestrian", "bicyclist", "void",
]  # fmt: skip
