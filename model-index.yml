# These published ImageNet checkpoints load into our configs. The figures are their publishers' own.
Collections:
  - Name: ShuffleNet V1
    README: docs/pretraining.md
    Paper: {URL: "https://arxiv.org/abs/1707.01083", Title: "ShuffleNet: An Extremely Efficient Convolutional Neural Network for Mobile Devices"}
  - Name: ShuffleNet V2
    README: docs/pretraining.md
    Paper: {URL: "https://arxiv.org/abs/1807.11164", Title: "ShuffleNet V2: Practical Guidelines for Efficient CNN Architecture Design"}

Models:
  - Name: pytorchcv_v1_g1_x0.25
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g1_x0.25_imagenet.py
    Weights: https://github.com/osmr/imgclsmob/releases/download/v0.0.134/shufflenet_g1_wd4-3729-47dbd0f2.pth.zip
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 5 Accuracy: 62.71}}
  - Name: pytorchcv_v1_g3_x0.25
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g3_x0.25_imagenet.py
    Weights: https://github.com/osmr/imgclsmob/releases/download/v0.0.135/shufflenet_g3_wd4-3653-6abdd65e.pth.zip
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 5 Accuracy: 63.47}}
  - Name: pytorchcv_v1_g1_x0.5
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g1_x0.5_imagenet.py
    Weights: https://github.com/osmr/imgclsmob/releases/download/v0.0.174/shufflenet_g1_wd2-2261-dae4bdad.pth.zip
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 5 Accuracy: 77.39}}
  - Name: pytorchcv_v1_g3_x0.5
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g3_x0.5_imagenet.py
    Weights: https://github.com/osmr/imgclsmob/releases/download/v0.0.167/shufflenet_g3_wd2-2080-ccaacfc8.pth.zip
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 5 Accuracy: 79.2}}
  - Name: pytorchcv_v1_g1_x1.0
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g1_imagenet.py
    Weights: https://github.com/osmr/imgclsmob/releases/download/v0.0.223/shufflenet_g1_w1-1389-4cfb65a3.pth.zip
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 5 Accuracy: 86.11}}
  - Name: pytorchcv_v1_g2_x1.0
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g2_imagenet.py
    Weights: https://github.com/osmr/imgclsmob/releases/download/v0.0.241/shufflenet_g2_w1-1363-07256203.pth.zip
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 5 Accuracy: 86.37}}
  - Name: pytorchcv_v1_g3_x1.0
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g3_imagenet.py
    Weights: https://github.com/osmr/imgclsmob/releases/download/v0.0.244/shufflenet_g3_w1-1348-ce54f64e.pth.zip
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 5 Accuracy: 86.52}}
  - Name: pytorchcv_v1_g4_x1.0
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g4_imagenet.py
    Weights: https://github.com/osmr/imgclsmob/releases/download/v0.0.245/shufflenet_g4_w1-1335-e2415f82.pth.zip
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 5 Accuracy: 86.65}}
  - Name: pytorchcv_v1_g8_x1.0
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g8_imagenet.py
    Weights: https://github.com/osmr/imgclsmob/releases/download/v0.0.250/shufflenet_g8_w1-1342-9a979b36.pth.zip
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 5 Accuracy: 86.58}}
  - Name: mmpretrain_v1_g3_x1.0
    In Collection: ShuffleNet V1
    Config: configs/classification/shufflenet_g3_imagenet.py
    Weights: https://download.openmmlab.com/mmclassification/v0/shufflenet_v1/shufflenet_v1_batch1024_imagenet_20200804-5d6cec73.pth
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 68.13, Top 5 Accuracy: 87.81}}
  - Name: mmpretrain_v2_x1.0
    In Collection: ShuffleNet V2
    Config: configs/classification/shufflenet_v2_imagenet.py
    Weights: https://download.openmmlab.com/mmclassification/v0/shufflenet_v2/shufflenet_v2_batch1024_imagenet_20200812-5bf4721e.pth
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 69.55, Top 5 Accuracy: 88.92}}
  - Name: torchvision_v2_x0.5
    In Collection: ShuffleNet V2
    Config: configs/classification/shufflenet_v2_x0.5_imagenet.py
    Weights: https://download.pytorch.org/models/shufflenetv2_x0.5-f707e7126e.pth
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 60.552, Top 5 Accuracy: 81.746}}
  - Name: torchvision_v2_x1.0
    In Collection: ShuffleNet V2
    Config: configs/classification/shufflenet_v2_imagenet.py
    Weights: https://download.pytorch.org/models/shufflenetv2_x1-5666bf0f80.pth
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 69.362, Top 5 Accuracy: 88.316}}
  - Name: torchvision_v2_x1.5
    In Collection: ShuffleNet V2
    Config: configs/classification/shufflenet_v2_x1.5_imagenet.py
    Weights: https://download.pytorch.org/models/shufflenetv2_x1_5-3c479a10.pth
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 72.996, Top 5 Accuracy: 91.086}}
  - Name: torchvision_v2_x2.0
    In Collection: ShuffleNet V2
    Config: configs/classification/shufflenet_v2_x2.0_imagenet.py
    Weights: https://download.pytorch.org/models/shufflenetv2_x2_0-8be3c8ee.pth
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 76.23, Top 5 Accuracy: 93.006}}
